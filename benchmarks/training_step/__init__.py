"""Measure `capture` and `step` on two language models with random weights."""
