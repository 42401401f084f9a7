"""Computes offsets in 32 bits, which overflow past 2**31 elements."""

from _triton_rms_norm import with_fault

run = with_fault("overflow")
