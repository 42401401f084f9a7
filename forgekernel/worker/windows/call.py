"""Measure the `call` window: one step from an idle device to its end, by the host's clock."""

from collections.abc import Sequence
from time import perf_counter_ns

from ..hardware.devices import Device
from . import Keep, Step, T, waiting


def _queued_ns(device: Device) -> int:
    """Return how long this thread has waited for a core. It is 0 for a GPU step, since the GPU works meanwhile."""
    return waiting.of_thread_ns() if device.name == "cpu" else 0


def measure(device: Device, steps: Sequence[Step[T]], keep: Keep[T]) -> tuple[list[float], list[float]]:
    """Each step's time, and how much of that it surely waited for a core."""
    times_ms, waits_ms = [], []
    for step in steps:
        with device.aside():
            device.flush_l2()
        outer_ns, queued_ns = perf_counter_ns(), _queued_ns(device)
        start_ns = perf_counter_ns()
        result = step()
        device.synchronize()
        time_ns = perf_counter_ns() - start_ns
        queued_ns = _queued_ns(device) - queued_ns
        outside_ns = perf_counter_ns() - outer_ns - time_ns
        times_ms.append(time_ns / 1e6)
        waits_ms.append(min(max(queued_ns - outside_ns, 0), time_ns - 1) / 1e6)
        with device.aside():
            keep(result)
        del result
    return times_ms, waits_ms
