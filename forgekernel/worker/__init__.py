"""The code that runs on the measuring host.

It travels with the job, so it imports only itself (relatively), the standard library, torch and nvidia-ml-py.
`coordinator` drives the job and never imports torch; `process` and `windows` run in the processes that it starts.
"""

from pathlib import Path

# Starts any of the worker's programs.
BOOT = str(Path(__file__).resolve().with_name("boot.py"))
# The version of the request and result files.
PROTOCOL = 1
# Part of every baseline's key. Raise it with any change that moves the readings.
TIMING_METHOD = 1
