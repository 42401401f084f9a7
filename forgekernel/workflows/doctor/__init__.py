"""Diagnose a host's environment and apply the proposed fixes."""
