"""Benchmarks of rigray beside its peers. Run them with `python -m benchmarks`."""
