"""Provide small helpers that every layer of the client uses."""
