"""The fault matrix: `python -m benchmarks.faults`. The tests run a part of it."""
