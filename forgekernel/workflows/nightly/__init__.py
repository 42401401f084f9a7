"""Run the gates that forge.toml lists, and compare each result with its history."""
