"""Hold the tensors: a runner runs one implementation, and the checker compares its results with the oracle's."""
