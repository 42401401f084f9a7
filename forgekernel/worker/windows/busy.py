"""Measure the `busy` window: the union of all GPU activity of one step, on every stream, from a cold L2."""

import contextlib
from collections.abc import Iterator, Sequence
from time import time_ns
from typing import NamedTuple

import torch

from ..hardware.devices import Gpu
from . import Keep, Step, T
from .timeline import Activity, longest_delay_ms, split_steps


class Trace(NamedTuple):
    # Each step's kernels, copies and fills, as CUPTI saw them.
    steps: list[list[Activity]]
    delay_ms: float


@contextlib.contextmanager
def tracing() -> Iterator[list[Activity]]:
    """The list is filled when the context ends."""
    activities: list[Activity] = []
    with torch.autograd.profiler.profile(use_device="cuda", use_cpu=False, use_kineto=True) as profiler:
        yield activities
    activities += (
        Activity(event.start_ns(), event.start_ns() + event.duration_ns(), event.device_resource_id(), event.name())
        for event in profiler.kineto_results.events()
        if event.device_type() == torch._C._autograd.DeviceType.CUDA and not event.is_user_annotation()
    )


def trace(gpu: Gpu, steps: Sequence[Step[T]], keep: Keep[T]) -> Trace:
    launches_ns = []

    def mark() -> None:
        gpu.mark()
        launches_ns.append(time_ns())

    gpu.synchronize()
    with tracing() as activities:
        for step in steps:
            with gpu.aside():
                gpu.flush_l2()
                mark()
            result = step()
            mark()
            with gpu.aside():
                mark()
                keep(result)
            del result
    return Trace(split_steps(activities, len(steps)), longest_delay_ms(activities, launches_ns))
