"""Define every message that crosses a process boundary."""
