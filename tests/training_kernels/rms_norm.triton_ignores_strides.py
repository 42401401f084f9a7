"""Takes x to be contiguous."""

from _triton_rms_norm import with_fault

run = with_fault("strides")
