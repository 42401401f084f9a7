"""Reads rows past the end of x, and does not use them."""

from _triton_rms_norm import with_fault

run = with_fault("read")
