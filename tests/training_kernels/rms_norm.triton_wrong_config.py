"""Wrong in its slower autotune config."""

from _triton_rms_norm import with_fault

run = with_fault("config")
