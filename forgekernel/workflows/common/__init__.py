"""Provide what several commands share: the context, the archive's look-up, and the recording of results."""
