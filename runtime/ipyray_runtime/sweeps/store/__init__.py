"""A run's folder: its journal, inputs, checkpoints and output."""
