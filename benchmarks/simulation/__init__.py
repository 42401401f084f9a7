"""Simulate years of nightly results, to measure how often the nightly raises a false alarm or misses a slowdown."""
