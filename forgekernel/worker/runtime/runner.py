"""Run and time the steps of one implementation, as the coordinator requests. `RunnerCalls` describes each request."""

import collections
import functools
import math
import os
import statistics
import threading
import time
from dataclasses import replace

import torch

from ..hardware import probe
from ..hardware.devices import Gpu, open_device
from ..protocol.cards import CardSpec, DeviceName, Side, Workload
from ..protocol.findings import Finding
from ..protocol.measurements import KernelTime
from ..protocol.runtime import Block, ChannelAddress, MissingWindow, RunnerCalls, TensorLayout
from ..protocol.scenarios import Autotuned, Observation, Scenario
from ..windows import Step, Unmeasurable, busy, call, graph, pipelined, sustained, timeline, waiting
from .binding import Bound, hides_signature
from .cases import Case, Cases, Kernel, Tensors, same_bits, snapshot
from .loader import LoadedSide, load_op
from .prewarm import prewarm
from .scenario_runner import ScenarioRunner
from .tensor_channel import TensorChannel, layouts_of

_TRACE_ATTEMPTS = 3
_LATE_WRITE_WAIT_S = 0.05
_HOLD_MS = 20.0
# Compilers and progress bars start threads that stay, but not in one step after another.
_THREAD_STARTS = 3
# Several threads may wait at once, and for longer in all than a batch takes.
_MOST_WAITING = 0.9
_HIDDEN_SIGNATURE = (
    "Its signature is only *args and **kwargs, so none of the card's options was checked. If a decorator hides "
    "their names, give it functools.wraps."
)


class Runner(RunnerCalls):
    cases: Cases
    channel: TensorChannel
    _side: LoadedSide
    # Whether any code of the implementation may have run.
    is_loaded = False

    def start(self, card: CardSpec, device: DeviceName) -> None:
        # `card`, `op` and `function` are those for the options of the workload in hand.
        self.card = self._whole_card = card
        self.device = open_device(device)
        self.op = load_op(card)
        if card.options:
            # It imports op.py, which a file beside the implementation could hide later.
            load_op(replace(card, op_file=card.options.op_file))
        # The steps of the last request. The coordinator picks among them afterwards, for the checker.
        self._held: list[tuple[Case | None, Tensors]] = []
        self._packed: Tensors = {}
        self._import_s = 0.0
        self._scenarios: ScenarioRunner | None = None
        self._function: Kernel | None = None

    @property
    def gpu(self) -> Gpu:
        assert isinstance(self.device, Gpu)
        return self.device

    def prewarm(self, workload: Workload) -> None:
        prewarm(self.device)
        self.open(workload, 0)
        self.release()

    def load(self, side: Side, journal: str | None, builds: str | None) -> None:
        if builds:
            # torch builds an extension in a folder named for it alone, where two versions would become one.
            os.environ["TORCH_EXTENSIONS_DIR"] = builds
        start, self.is_loaded = time.monotonic(), True
        self.card, self._side = self._whole_card, LoadedSide(side, self._whole_card, journal)
        self.op, self._function = load_op(self.card), self._side.kernel(self.card)
        self._import_s = time.monotonic() - start

    def _use_options_of(self, workload: Workload) -> None:
        if (card := self._whole_card.for_workload(workload)) != self.card:
            self.card, self.op, self._function, self._scenarios = card, load_op(card), None, None

    @property
    def function(self) -> Kernel:
        """It is found at the first step, so that a reference which lacks an option can still open the workload."""
        if self._function is None:
            self._function = self._side.kernel(self.card)
        return self._function

    def named_options(self) -> list[str]:
        return self._side.named_options(self._whole_card)

    def versions(self) -> dict[str, str | None]:
        machine = probe.describe([])
        return {"Python": machine.python, "torch": machine.torch, "Triton": machine.triton}

    def attach(self, address: ChannelAddress) -> float | None:
        try:
            self.channel = TensorChannel(address)
        except OSError:
            if address.handle is None:
                raise
            return None
        return self._import_s

    def open(self, workload: Workload, constant_seed: int) -> None:
        self.release()
        self._use_options_of(workload)
        with self.device.aside():
            self.cases = Cases(self.card, self.op, workload, self.device.name, constant_seed)
        self._counts: dict[str, timeline.KernelCounts] = collections.defaultdict(timeline.KernelCounts)

    def binding(self) -> str:
        if isinstance(self.function, Bound):
            return self.function.describe(self.cases.arguments)
        return _HIDDEN_SIGNATURE if self.card.options and hides_signature(self.function) else ""

    def release(self) -> None:
        self._held, self._packed = [], {}
        self.device.release()

    def move_buffers(self) -> None:
        self._held, self._packed = [], {}
        self.device.move_buffers()

    def _prepare(self, seeds: list[int], phase: str) -> list[Case]:
        """The last request's inputs stay alive meanwhile, so that the new ones get other addresses."""
        last = [case for case, _ in self._held[-1:]]
        self._held, self._packed = [], {}
        with self.device.aside():
            cases = [self.cases.make(seed, phase) for seed in seeds]
        del last
        return cases

    def _step(self, case: Case) -> Step[Tensors]:
        return functools.partial(self.cases.step, self.function, case)

    def timed_step(self, case: Case) -> Step[Tensors]:
        """If only the backward pass is timed, this runs the forward pass."""
        if not (self.cases.backward_only and case.phase == "train"):
            return self._step(case)
        outputs = self.cases.forward(self.function, case)
        return lambda: outputs | self.cases.backward(outputs, case)

    def step(self, seed: int, phase: str) -> float:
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
        self.step(seed, phase)
        threads, steps_with_new_threads = set(threading.enumerate()), 0
        first, furthest = self._held[0], 0.0
        held = [first]
        end = time.monotonic() + budget_s
        for _ in range(count - 1):
            (case,) = self._prepare([seed], phase)
            with self.device.poisoned():
                results = self._step(case)()
            steps_with_new_threads += not threads.issuperset(running := threading.enumerate())
            threads.update(running)
            if steps_with_new_threads > _THREAD_STARTS:
                raise Finding(
                    "rejected", "Step after step, it returns while a thread that it started is still running."
                )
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
        case, other = self._prepare(seeds, "train")
        outputs, other_outputs = self.cases.forward(self.function, case), self.cases.forward(self.function, other)
        with self.device.aside():
            kept = snapshot(outputs)
        gradients = self.cases.backward(outputs, case)
        self.cases.backward(other_outputs, other)
        with self.device.aside():
            self._held = [(case, kept | snapshot(gradients))]

    def queued_step(self, seed: int, phase: str) -> None:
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

    def block(self, window: str, seeds: list[int], phase: str) -> Block | MissingWindow:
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
        return MissingWindow(lost)

    def _time(self, window: str, cases: list[Case], kept: list[Tensors]) -> Block:
        def keep(results: Tensors) -> None:
            kept.append(snapshot(results))

        def refilled(number: int) -> Step[Tensors]:
            """Thousands of steps cannot each have inputs of their own. The last gets the others' values in turn."""
            self._refill(cases[2], cases[number % 2])
            return self.timed_step(cases[2])

        if window == "sustained":
            load = timeline.settled_load(*sustained.trace(self.gpu, refilled, keep))
            return Block([load.step_ms], load=load.share, span_s=(load.start_s, load.end_s))
        steps = [self.timed_step(case) for case in cases]
        if self.cases.backward_only:
            self.device.synchronize()
        if window == "call":
            times_ms, waits_ms = call.measure(self.device, steps, keep)
            return Block(times_ms, wait_ms=statistics.fmean(waits_ms))
        if window == "pipelined":
            queued_ns = waiting.of_process_ns()
            pipelined_ms, host_ms = pipelined.measure(self.gpu, steps, keep)
            wait_ms = min((waiting.of_process_ns() - queued_ns) / 1e6 / len(steps), _MOST_WAITING * pipelined_ms)
            return Block([pipelined_ms], host_ms=host_ms, wait_ms=max(wait_ms, 0.0))
        with self.gpu.poisoned():
            traces, delay_ms = busy.trace(self.gpu, steps, keep)
        self._counts[cases[0].phase].require_complete(traces)
        times_ms = [timeline.union_ms(trace) for trace in traces]
        return Block(times_ms, kernels=_kernel_table(traces), delay_ms=delay_ms)

    def graph(self, seeds: list[int], phase: str) -> float | MissingWindow:
        if self.cases.backward_only and phase == "train":
            return MissingWindow("forge captures only whole steps")
        probe, case, source = self._prepare([seeds[0], *seeds], phase)
        try:
            graph.refuse_host_sync(self._step(probe))
            (probe,) = self._prepare(seeds[:1], phase)
            captured, results = graph.capture(self.gpu, self._step(probe), self._step(case))
        except Unmeasurable as error:
            return MissingWindow(str(error), restart=isinstance(error, graph.CaptureFailed))

        def restore() -> None:
            graph.spoil(results.values())
            self._refill(case, source)

        time_ms = graph.measure(self.gpu, captured, restore)
        with self.gpu.aside():
            self._held = [(case, snapshot(results))]
        return time_ms

    def peak_memory(self, seed: int, phase: str) -> int:
        self._held, self._packed = [], {}
        return self.device.peak_memory_bytes(
            lambda: self._step(self._prepare([seed], phase)[0]), self.cases.constant_bytes
        )

    def scenario(self, scenario: Scenario, edits_file: str | None, compile_limit_s: float) -> Observation | None:
        self._held, self._packed = [], {}
        self._use_options_of(scenario.workload)
        self._scenarios = self._scenarios or ScenarioRunner(self.card, self.op, self.function, self.device, edits_file)
        outcome = self._scenarios.run(scenario, compile_limit_s)
        if isinstance(outcome, Observation):
            return outcome
        self._held = [(None, outcome)]
        return None

    def precompile(self, side: Side, builds: str | None, scenarios: list[Scenario], edits_file: str | None) -> None:
        self.load(side, None, builds)
        for scenario in scenarios:
            self.scenario(scenario, edits_file, 0.0)

    def autotuned(self) -> dict[str, Autotuned]:
        return self._scenarios.autotuned() if self._scenarios else {}

    def pack(self, index: int) -> dict[str, TensorLayout]:
        case, results = self._held[index]
        self._packed = results | self.cases.read_only(case) if case else results
        return layouts_of(self._packed)

    def put(self, offset: int) -> None:
        self.channel.put(self._packed, offset)
        self.device.synchronize()


def _distance(first: torch.Tensor, other: torch.Tensor) -> float:
    if first.shape != other.shape or first.dtype != other.dtype:
        return math.inf
    if same_bits(first, other):
        return 0.0
    if first.itemsize == 1 or not first.is_floating_point():
        first, other = first.float(), other.float()
    distance = float((first - other).abs().max() / first.abs().max())
    return math.inf if math.isnan(distance) else distance


def _kernel_table(traces: list[list[timeline.Activity]]) -> list[KernelTime]:
    """Name, launches and time in ns for each kernel of the step whose time is the median."""
    typical = statistics.median_low(timeline.union_ms(trace) for trace in traces)
    times = collections.defaultdict(list)
    for activity in next(trace for trace in traces if timeline.union_ms(trace) == typical):
        times[activity.name].append(activity.end_ns - activity.start_ns)
    return [(name, len(each), sum(each)) for name, each in times.items()]
