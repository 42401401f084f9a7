"""Measure the `graph` window: a CUDA graph's replay from a cold L2. The caller proves that it does the work."""

import statistics
import warnings
from collections.abc import Callable, Iterable

import torch

from ..hardware.devices import Gpu
from . import Step, T, Unmeasurable

_REPLAYS = 7


class CaptureFailed(Unmeasurable):
    """torch's allocator and generators may be left in capture mode: do not measure in this process again."""


def refuse_host_sync(step: Step[object]) -> None:
    """Run `step` and raise if it waits for the GPU. This avoids attempting a capture that is sure to fail."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    if any("called a synchronizing" in str(warning.message) for warning in caught):
        raise Unmeasurable("the step syncs the host, so it cannot be captured")


def capture(gpu: Gpu, warm_up: Step[object], step: Step[T]) -> tuple[torch.cuda.CUDAGraph, T]:
    """The graph of `step`, and the result that each replay writes."""
    graph = torch.cuda.CUDAGraph()
    gpu.synchronize()
    # Libraries set up workspaces for each new stream, which they cannot do during capture. A fault here is the step's.
    with torch.cuda.stream(gpu.capture_stream):
        warm_up()
    gpu.synchronize()
    try:
        # The outer context restores the caller's stream, which a capture that fails does not.
        with torch.cuda.stream(gpu.capture_stream), torch.cuda.graph(graph, stream=gpu.capture_stream):
            result = step()
    except Exception as error:
        cause = str(error.__context__ or error).strip().partition("\n")[0]
        raise CaptureFailed(f"capture failed: {cause}") from error
    return graph, result


def spoil(tensors: Iterable[torch.Tensor]) -> None:
    for tensor in tensors:
        tensor.detach().fill_(torch.nan if tensor.is_floating_point() else 1)


def measure(gpu: Gpu, graph: torch.cuda.CUDAGraph, restore: Callable[[], None]) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    times_ms = []
    gpu.settle()
    for _ in range(_REPLAYS):
        restore()
        gpu.flush_l2()
        # The replay is enqueued while the GPU is held, so that the events do not span the host's launch.
        gpu.hold(1.0)
        start.record()
        graph.replay()
        end.record()
        gpu.synchronize()
        times_ms.append(float(start.elapsed_time(end)))
    return statistics.median(times_ms)
