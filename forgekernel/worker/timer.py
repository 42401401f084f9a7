"""Time any Python callable in forge's five timing windows."""

import functools
import json
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass, field

import torch
from torch.utils._pytree import tree_leaves

from .hardware import probe
from .hardware.devices import Cpu, Gpu
from .protocol.findings import Finding
from .windows import NAMES, NO_GPU, Step, Unmeasurable, busy, call, graph, pipelined, timeline

_WARM_UP_STEPS = 3
# Loose enough for atomics. It only has to tell a recomputed result from the filler that `graph.spoil` writes.
_REPLAY_TOLERANCE = 0.05


@dataclass(frozen=True)
class Timing:
    """The windows of one step in milliseconds, under their archive keys. `missing` says why one is None."""

    ms: float
    hardware: str
    ms_device: float | None = None
    device_window_basis: str | None = None
    ms_device_plain: float | None = None
    ms_device_graph: float | None = None
    host_enqueue_ms: float | None = None
    host_bound_ratio: float | None = None
    tflops: float | None = None
    missing: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> str:
        return json.dumps(asdict(self))


def _kind_of(device: str | torch.device | None) -> str | None:
    kind = device.type if isinstance(device, torch.device) else device
    if kind not in (None, "cuda", "cpu"):
        raise ValueError(f'device must be "cuda" or "cpu", not {device!r}')
    if kind == "cuda" and not torch.cuda.is_available():
        raise ValueError('torch finds no CUDA GPU here. Leave `device` out, or give "cpu"')
    if isinstance(device, torch.device) and kind == "cuda" and device.index not in (None, torch.cuda.current_device()):
        raise ValueError(f"{device} is not the current GPU. Call time_step inside `with torch.cuda.device(...)`")
    return kind


def time_step(
    step: Callable[..., object],
    *,
    setup: Callable[[], tuple[object, ...]] = tuple,
    device: str | torch.device | None = None,
    steps: int = 10,
    flops: float | None = None,
    capture: bool = True,
    quiet: bool = False,
) -> Timing:
    """Time `step(*setup())`, and print the line of JSON that `forge <op> baseline --ref-cmd` reads.

    `setup` runs outside every window, once for each step: use it for inputs that `step` overwrites. `device` is
    "cuda" or "cpu"; the default is the GPU if this process has used it by the end of the warm-up. The graph window
    needs `step` to return its results; `capture=False` leaves it out.
    """
    if steps < 1:
        raise ValueError(f"steps must be 1 or more, not {steps}")
    device = _kind_of(device)
    for _ in range(_WARM_UP_STEPS):
        if isinstance(arguments := setup(), torch.Tensor):
            raise ValueError("setup must return a tuple of the step's arguments, such as `(x.clone(),)`")
        step(*arguments)
        del arguments

    def prepare() -> list[Step[object]]:
        return [functools.partial(step, *setup()) for _ in range(steps)]

    on_gpu = torch.cuda.is_initialized() if device is None else device == "cuda"
    gpu = Gpu() if on_gpu else None
    call_ms = statistics.median(call.measure(gpu or Cpu(), prepare(), _discard)[0])
    if gpu is None:
        missing = {name: NO_GPU for name in NAMES if name != "call"}
        timing = Timing(call_ms, probe.cpu_model(), tflops=_tflops(flops, call_ms), missing=missing)
    else:
        batches = [pipelined.measure(gpu, prepare(), _discard) for _ in range(3)]
        pipelined_ms, host_ms = (statistics.median(times) for times in zip(*batches, strict=True))
        missing, busy_ms, graph_ms = {}, None, None
        try:
            traces = busy.trace(gpu, prepare(), _discard).steps
            if not all(traces):
                raise Unmeasurable("the step runs nothing on the GPU")
            busy_ms = statistics.median(timeline.union_ms(trace) for trace in traces)
            if not capture:
                raise Unmeasurable("it was not asked for")
            graph_ms = _graph_ms(gpu, step, setup, launches=min(len(trace) for trace in traces))
        except (Unmeasurable, Finding) as reason:
            missing = dict.fromkeys(["graph"] if busy_ms else ["busy", "graph"], str(reason))
        timing = Timing(
            ms=call_ms,
            hardware=torch.cuda.get_device_name(),
            ms_device=busy_ms,
            device_window_basis="cupti_busy" if busy_ms else None,
            ms_device_plain=pipelined_ms,
            ms_device_graph=graph_ms,
            host_enqueue_ms=host_ms,
            host_bound_ratio=host_ms / pipelined_ms,
            tflops=_tflops(flops, busy_ms),
            missing=missing,
        )
    if not quiet:
        print(timing.to_json(), flush=True)
    return timing


def _discard(result: object) -> None:
    """Drop a step's result, since there is no oracle to check it against."""


def _tflops(flops: float | None, time_ms: float | None) -> float | None:
    return flops / time_ms / 1e9 if flops and time_ms else None


def _tensors(tree: object) -> list[torch.Tensor]:
    return [leaf.detach() for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _graph_ms(gpu: Gpu, step: Callable[..., object], setup: Callable[[], tuple[object, ...]], launches: int) -> float:
    graph.refuse_host_sync(functools.partial(step, *setup()))
    arguments = setup()
    saved = [(tensor, tensor.clone()) for tensor in _tensors(arguments)]

    def restore() -> None:
        for tensor, values in saved:
            tensor.copy_(values)

    expected = [tensor.clone() for tensor in _tensors(step(*arguments))]
    if not expected:
        raise Unmeasurable("the step returns no tensor, so a replay cannot be proven")
    captured, result = graph.capture(gpu, functools.partial(step, *setup()), functools.partial(step, *arguments))
    outputs = _tensors(result)
    originals = [tensor.clone() for tensor in outputs]
    graph.spoil(outputs)
    restore()
    (replayed,) = busy.trace(gpu, [captured.replay], _discard).steps
    agrees = all(
        (got.float() - wanted.float()).norm() <= _REPLAY_TOLERANCE * wanted.float().norm()
        for got, wanted in zip(outputs, expected, strict=True)
    )
    if not agrees or len(replayed) < launches:
        # A result may be one of the caller's own tensors, updated in place.
        for tensor, values in zip(outputs, originals, strict=True):
            tensor.copy_(values)
        raise Unmeasurable("a replay does not recompute the step's results")
    return graph.measure(gpu, captured, restore)
