"""Time a whole step or one call, by the clock and on the GPU."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from ..hardware.devices import Gpu
from ..windows.busy import tracing
from ..windows.timeline import union_ms
from .calls import Call, Runner
from .values import Tensors, strided_copy, tensors_in

_REPEATS = 7


class CallTime(NamedTuple):
    # On the device that trains, and the host's time to launch it, which is 0 on a CPU.
    ms: float
    host_ms: float


def wall_ms(work: Callable[[], object]) -> float:
    """It does not wait for the GPU, unless `work` does."""
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def gpu_ms(work: Callable[[], object]) -> float:
    """The profiler stays attached to the process, and slows all its later launches. Read the clock before this."""
    torch.cuda.synchronize()
    with tracing() as activities:
        work()
        torch.cuda.synchronize()
    return union_ms(activities)


def _queued_ms(work: Callable[[], object], host_ms: float) -> float:
    """GPU time without the profiler. The GPU waits until the host has launched all of the work."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    Gpu.hold(2 * host_ms)
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))


def _repeats(run: Runner, call: Call, on_gpu: bool) -> Iterator[Callable[[], None]]:
    """The forward and the backward pass, each time on copies that are made outside of it."""
    for _ in range(_REPEATS):
        inputs = {name: strided_copy(each).requires_grad_(each.requires_grad) for name, each in call.tensors().items()}
        fresh = call.with_tensors(inputs)
        upstream = {name: strided_copy(each) for name, each in call.upstream.items()}
        leaves = [each for each in inputs.values() if each.requires_grad]

        def work(fresh: Call = fresh, upstream: Tensors = upstream, leaves: list[torch.Tensor] = leaves) -> None:
            with call.modes.entered():
                outputs = tensors_in(run(fresh), "out")
            if upstream and leaves:
                torch.autograd.grad(
                    [outputs[name] for name in upstream], leaves, [*upstream.values()], allow_unused=True
                )

        if on_gpu:
            torch.cuda.synchronize()
        yield work


def call_time(run: Runner, call: Call, *, on_gpu: bool) -> CallTime:
    # Waking autograd's thread may take longer than the call, and a real step does so only once.
    with torch.autograd.set_multithreading_enabled(False):
        walls_ms = [wall_ms(each) for each in _repeats(run, call, on_gpu)]
        if not on_gpu:
            return CallTime(statistics.median(walls_ms), 0.0)
        queued_ms = [_queued_ms(each, statistics.median(walls_ms)) for each in _repeats(run, call, on_gpu)]
    return CallTime(statistics.median(queued_ms), min(walls_ms))
