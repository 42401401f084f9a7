"""forge beside other timers, on one GPU in one run: `python -m benchmarks.side_by_side`."""
