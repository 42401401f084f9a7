"""The same kernel without a fault."""

from _triton_rms_norm import with_fault

run = with_fault("none")
