"""Times each feature through each interface. Run it with `python -m benchmarks.features`."""
