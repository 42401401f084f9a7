"""Runs one implementation on the coordinator's orders. Each public method is one order."""

import collections
import functools
import math
import statistics
import threading
import time
from collections.abc import Callable
from typing import Any

import torch

from ..hardware import probe as machine
from ..hardware.devices import Gpu, open_device
from ..protocol.findings import Finding, Json
from ..windows import Step, Unmeasurable, busy, call, graph, pipelined, sustained, timeline, waiting
from .cases import Case, Cases, Tensors, same_bits, snapshot
from .loader import load_implementation, load_module
from .prewarm import rehearse
from .tensor_channel import TensorChannel, manifest_of

_TRACE_ATTEMPTS = 3
_LATE_WRITE_WAIT_S = 0.05
_HOLD_MS = 20.0
# Several threads may wait at once, and for longer in all than a batch takes.
_MOST_WAITING = 0.9


class Subject:
    cases: Cases
    mailbox: TensorChannel
    function: Callable[..., Any]

    def __init__(self, card: Json, device: str) -> None:
        self.card = card
        self.device = open_device(device)
        self.op = load_module(card["op_file"])
        # The steps of the last order. The coordinator picks among them afterwards, for the judge.
        self._held: list[tuple[Case, Tensors]] = []
        self._parcel: Tensors = {}
        self._import_s = 0.0

    @property
    def gpu(self) -> Gpu:
        assert isinstance(self.device, Gpu)
        return self.device

    def rehearse(self, workload: Json) -> None:
        rehearse(self.device)
        self.open(workload, 0)
        self.release()

    def load(self, implementation: Json) -> None:
        start = time.monotonic()
        self.function = load_implementation(implementation, self.card)
        self._import_s = time.monotonic() - start

    def versions(self) -> Json:
        found = machine.describe([])
        return {name: found[name.lower()] for name in ("Python", "torch", "Triton")}

    def attach(self, address: Json) -> float:
        """Returns the seconds that the import took."""
        self.mailbox = TensorChannel(address)
        return self._import_s

    def open(self, workload: Json, constant_seed: int) -> None:
        self.release()
        with self.device.aside():
            self.cases = Cases(self.card, self.op, workload, self.device.name, constant_seed)

    def release(self) -> None:
        self._held, self._parcel = [], {}
        self.device.release()

    def move_buffers(self) -> None:
        self._held, self._parcel = [], {}
        self.device.move_buffers()

    def _prepare(self, seeds: list[int], phase: str) -> list[Case]:
        """The last order's inputs stay alive meanwhile, so that the new ones get other addresses."""
        last = [case for case, _ in self._held[-1:]]
        self._held, self._parcel = [], {}
        with self.device.aside():
            cases = [self.cases.make(seed, phase) for seed in seeds]
        del last
        return cases

    def _step(self, case: Case) -> Step:
        return functools.partial(self.cases.step, self.function, case)

    def step(self, seed: int, phase: str) -> float:
        """Returns the seconds that the host spent in the step itself."""
        (case,) = self._prepare([seed], phase)
        with self.device.poisoned():
            start = time.monotonic()
            results = self._step(case)()
            step_s = time.monotonic() - start
        with self.device.aside():
            kept = snapshot(results)
        if threading.active_count() > 1:
            time.sleep(_LATE_WRITE_WAIT_S)
            self.device.synchronize()
            for name in kept:
                if not same_bits(kept[name], results[name]):
                    raise Finding("rejected", f"{name} changed after the step had returned: a thread is still at work.")
        self._held = [(case, kept)]
        return step_s

    def repeat(self, seed: int, phase: str, count: int, budget_s: float) -> int:
        """Run one case many times. Hold the first result and the one furthest from it, and return their count."""
        threads = set(threading.enumerate())
        self.step(seed, phase)
        first, furthest = self._held[0], 0.0
        held = [first]
        end = time.monotonic() + budget_s
        for _ in range(count - 1):
            (case,) = self._prepare([seed], phase)
            with self.device.poisoned():
                results = self._step(case)()
            if set(threading.enumerate()) - threads:
                raise Finding("rejected", "It returned while a thread that it had started was still running.")
            with self.device.aside():
                results = snapshot(results)
                distance = max(_distance(first[1][name], tensor) for name, tensor in results.items())
            if distance > furthest:
                held, furthest = [first, (case, results)], distance
            if time.monotonic() > end:
                break
        self._held = held
        return len(held)

    def interleaved_steps(self, seeds: list[int]) -> None:
        """Two forwards and then their backwards, as two layers of a model run. Holds the first step."""
        case, other = self._prepare(seeds, "train")
        outputs, other_outputs = self.cases.forward(self.function, case), self.cases.forward(self.function, other)
        with self.device.aside():
            kept = snapshot(outputs)
        gradients = self.cases.backward(outputs, case)
        self.cases.backward(other_outputs, other)
        with self.device.aside():
            self._held = [(case, kept | snapshot(gradients))]

    def queued_step(self, seed: int, phase: str) -> None:
        """A step behind a backlog, as in training: inputs arrive late on the stream, and results are read on it."""
        case, source = self._prepare([seed, seed], phase)
        with self.gpu.aside():
            graph.spoil(tensor for tensor in self.cases.varying(case).values() if tensor.is_floating_point())
        with self.gpu.poisoned():
            self.gpu.hold(_HOLD_MS)
            self._refill(case, source)
            self._held = [(case, snapshot(self._step(case)()))]
        self.gpu.synchronize()

    def _refill(self, case: Case, source: Case) -> None:
        values = self.cases.varying(source)
        for name, tensor in self.cases.varying(case).items():
            tensor.detach().copy_(values[name].detach())

    def block(self, window: str, seeds: list[int], phase: str) -> Json:
        """Time one step for each seed. `pipelined` and `sustained` give one time in all, and hold their last step."""
        for _ in range(_TRACE_ATTEMPTS):
            cases = self._prepare(seeds + seeds[:1] if window == "sustained" else seeds, phase)
            kept: list[Tensors] = []
            try:
                reading = self._time(window, cases, kept)
            except timeline.RecordsLost as error:
                lost = str(error)
                continue
            self._held = list(zip(cases[-len(kept) :], kept, strict=True))
            return reading
        return {"missing": lost}

    def _time(self, window: str, cases: list[Case], kept: list[Tensors]) -> Json:
        def keep(results: Tensors) -> None:
            kept.append(snapshot(results))

        steps = [self._step(case) for case in cases]
        if window == "sustained":
            # Thousands of steps cannot each have inputs of their own. The last case gets the others' values in turn.
            run = sustained.trace(self.gpu, lambda number: self._refill(cases[2], cases[number % 2]), steps[2], keep)
            load = timeline.settled_load(*run)
            return {"times_ms": [load.step_ms], "load": load.share, "span_s": [load.start_s, load.end_s]}
        if window == "call":
            times_ms, waits_ms = call.measure(self.device, steps, keep)
            return {"times_ms": times_ms, "wait_ms": statistics.fmean(waits_ms)}
        if window == "pipelined":
            queued_ns = waiting.of_process_ns()
            pipelined_ms, host_ms = pipelined.measure(self.gpu, steps, keep)
            wait_ms = min((waiting.of_process_ns() - queued_ns) / 1e6 / len(steps), _MOST_WAITING * pipelined_ms)
            return {"times_ms": [pipelined_ms], "host_ms": host_ms, "wait_ms": max(wait_ms, 0.0)}
        with self.gpu.poisoned():
            traces, delay_ms = busy.trace(self.gpu, steps, keep)
        times_ms = [timeline.union_ms(trace) for trace in traces]
        return {"times_ms": times_ms, "kernels": _kernel_table(traces), "delay_ms": delay_ms}

    def graph(self, seeds: list[int], phase: str) -> Json:
        """Capture on the first seed's values and replay on the second's. The judge then sees what the replay wrote."""
        probe, case, source = self._prepare([seeds[0], *seeds], phase)
        try:
            graph.refuse_host_sync(self._step(probe))
            (probe,) = self._prepare(seeds[:1], phase)
            captured, results = graph.capture(self.gpu, self._step(probe), self._step(case))
        except Unmeasurable as error:
            return {"missing": str(error), "restart": isinstance(error, graph.CaptureFailed)}

        def restore() -> None:
            graph.spoil(results.values())
            self._refill(case, source)

        time_ms = graph.measure(self.gpu, captured, restore)
        with self.gpu.aside():
            self._held = [(case, snapshot(results))]
        return {"times_ms": [time_ms]}

    def peak_memory(self, seed: int, phase: str) -> int:
        self._held, self._parcel = [], {}
        return self.device.peak_memory_bytes(
            lambda: self._step(self._prepare([seed], phase)[0]), self.cases.constant_bytes
        )

    def pack(self, index: int) -> Json:
        """Choose a held step for the judge: its results, and the inputs that it had to leave alone."""
        case, results = self._held[index]
        self._parcel = results | self.cases.read_only(case)
        return manifest_of(self._parcel)

    def put(self, offset: int) -> None:
        self.mailbox.put(self._parcel, offset)
        self.device.synchronize()


def _distance(first: torch.Tensor, other: torch.Tensor) -> float:
    if first.shape != other.shape or first.dtype != other.dtype:
        return math.inf
    if same_bits(first, other):
        return 0.0
    distance = float((first - other).abs().max() / first.abs().max())
    return math.inf if math.isnan(distance) else distance


def _kernel_table(traces: list[list[timeline.Activity]]) -> list[tuple[str, int, float]]:
    """Name, launches and time in ns for each kernel of the step whose time is the median."""
    typical = statistics.median_low(timeline.union_ms(trace) for trace in traces)
    times = collections.defaultdict(list)
    for activity in next(trace for trace in traces if timeline.union_ms(trace) == typical):
        times[activity.name].append(activity.end_ns - activity.start_ns)
    return [(name, len(each), sum(each)) for name, each in times.items()]
