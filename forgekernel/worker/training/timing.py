"""Time a whole step or one call, by the clock and on the GPU."""

import statistics
import time
from collections.abc import Callable

import torch

from ..windows.busy import tracing
from ..windows.timeline import union_ms
from .calls import Call, Runner
from .values import strided_copy, tensors_in

_REPEATS = 7


def wall_ms(work: Callable[[], object]) -> float:
    """`work` must wait for the GPU itself."""
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def gpu_ms(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    with tracing() as activities:
        work()
        torch.cuda.synchronize()
    return union_ms(activities)


def call_ms(run: Runner, call: Call, *, on_gpu: bool) -> float:
    """The median time of the forward and the backward pass, on copies that are made outside of it."""
    times = []
    for _ in range(1 + _REPEATS):
        inputs = {name: strided_copy(each).requires_grad_(each.requires_grad) for name, each in call.tensors().items()}
        fresh = call.with_tensors(inputs)
        upstream = {name: strided_copy(each) for name, each in call.upstream.items()}

        def work(fresh: Call = fresh, upstream: dict[str, torch.Tensor] = upstream) -> None:
            with call.modes.entered():
                outputs = tensors_in(run(fresh), "out")
            leaves = [each for each in fresh.tensors().values() if each.requires_grad]
            if upstream and leaves:
                torch.autograd.grad(
                    [outputs[name] for name in upstream], leaves, [*upstream.values()], allow_unused=True
                )

        times.append((gpu_ms if on_gpu else wall_ms)(work))
    return statistics.median(times[1:])
