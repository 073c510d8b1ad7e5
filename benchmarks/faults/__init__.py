"""The fault matrix: `python -m benchmarks.faults`. CI runs a part of it, in tests/faults."""
