"""Define what `forge capture` and `forge step` report about a training step."""
