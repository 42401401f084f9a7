"""Store every result, and find what changed over time. The analysis is pure functions of data."""
