"""Sweeps: the search space, a trial on its worker, the loop that steers, and the store."""
