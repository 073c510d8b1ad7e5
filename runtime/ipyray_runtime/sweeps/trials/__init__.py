"""A trial, in the process that runs its code."""
