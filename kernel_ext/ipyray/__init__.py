"""Use a Ray cluster from a notebook."""
