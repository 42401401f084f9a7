"""Time a step in several ways, called windows, with one module for each.

Each takes steps that are ready to run, with their inputs made, and returns milliseconds. `keep` receives each step's
result outside the window.
"""

from collections.abc import Callable
from typing import TypeVar

# The result of a step.
T = TypeVar("T")
Step = Callable[[], T]
Keep = Callable[[T], None]

NAMES = ("busy", "graph", "pipelined", "host", "call")
NO_GPU = "there is no GPU window for a step on the CPU"
# When `host` divided by `pipelined` is at least this, the pipelined time measures the host and not the GPU.
HOST_BOUND = 0.5


class Unmeasurable(Exception):
    """A window cannot be read for this step. The message is the reason."""
