"""Run the training command of a user, for `forge capture` and `forge step`."""
