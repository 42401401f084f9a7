"""Writes rows past the end of its output."""

from _triton_rms_norm import with_fault

run = with_fault("write")
