"""Store baselines, and decide whether a stored one applies to this machine."""
