"""Sweeps, as the notebook sees them."""
