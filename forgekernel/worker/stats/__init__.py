"""Compute the interval of a speed-up, and decide when sampling may stop. These are pure functions of data."""
