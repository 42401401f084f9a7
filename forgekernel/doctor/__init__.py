"""What the facts about a host mean, and what fixes it. Pure functions of data; the rules are in rules.toml."""
