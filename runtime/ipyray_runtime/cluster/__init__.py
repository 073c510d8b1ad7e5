"""Clusters as processes and files on this machine: finding, starting and stopping them."""
