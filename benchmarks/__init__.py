"""Benchmarks and tuning. Run each from the repository root: `python -m benchmarks.NAME`."""
