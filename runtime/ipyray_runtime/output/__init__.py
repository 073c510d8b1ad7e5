"""Batching and bounding output on its way to a cell, on workers and in the kernel."""
