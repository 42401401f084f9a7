"""Measure the `pipelined` and `host` windows: a batch of steps between two events, and the time to enqueue it."""

from collections.abc import Sequence
from time import perf_counter_ns

import torch

from ..hardware.devices import Gpu
from . import Keep, Step, T


def measure(gpu: Gpu, steps: Sequence[Step[T]], keep: Keep[T]) -> tuple[float, float]:
    """Both are per step. Only the last result is kept, because a copy between steps would be counted."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    gpu.synchronize()
    start.record()
    start_ns = perf_counter_ns()
    for step in steps[:-1]:
        step()
    result = steps[-1]()
    host_ms = (perf_counter_ns() - start_ns) / 1e6
    end.record()
    with gpu.aside():
        keep(result)
    return start.elapsed_time(end) / len(steps), host_ms / len(steps)
