"""Compile the references into one cache file, and load such a file."""
