"""Sweeps in the gateway: their service, their loops' processes and their tables."""
