"""Catching what a run prints and displays."""
