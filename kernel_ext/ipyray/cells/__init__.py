"""Sending a cell to the cluster, and bringing its output and results back."""
