"""Run jobs on the measuring host.

This package is sent to that host, so it imports only itself (relatively), the standard library, torch and nvidia-ml-py.
The `coordinator` runs a job and never imports torch. `runtime` and `windows` run in the processes that it starts.
"""

from pathlib import Path

# Starts any of the worker's programs.
BOOT = str(Path(__file__).resolve().with_name("boot.py"))
# Part of every baseline's key. Raise it with any change that moves the readings.
TIMING_METHOD = 1
