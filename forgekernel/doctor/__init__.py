"""Diagnose a host's environment and propose fixes, as pure functions of data. The rules are in rules.toml."""
