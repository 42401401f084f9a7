"""Small helpers that every layer of the client uses."""
