"""Examine the measuring host, try its references, and install missing libraries, for `forge doctor`."""
