"""Compute the oracle's answers, and compare a runner's results with them."""

from dataclasses import replace
from pathlib import Path
from types import ModuleType

import torch

from ..hardware.devices import open_device
from ..protocol.cards import CardSpec, DeviceName, Implementation, Side, Workload
from ..protocol.findings import FindingRecord, TensorError
from ..protocol.runtime import ChannelAddress, CheckerCalls, Costs, TensorLayout
from ..protocol.scenarios import Observation, Outline, Repeated, Scenario
from ..scenarios.inputs import widened
from . import tolerance
from .answers import Answers
from .cases import Cases, Kernel, Tensors
from .costs import CostModel
from .loader import LoadedSide, load_module, load_op
from .scenario_checker import ScenarioChecker, why_skipped
from .tensor_channel import TensorChannel


def answers_for(cases: Cases, op: ModuleType, trusted: Kernel, seed: int, phase: str, *, is_timed: bool) -> Answers:
    """Solve one step, and set its limits by the trusted reference's errors."""
    card, case = cases.card, cases.make(seed, phase)

    def solve(oracle: Kernel) -> Tensors:
        exact = replace(case, inputs=widened(case.inputs, getattr(torch, card.oracle_dtype)))
        results = cases.step(oracle, exact)
        case.upstream = exact.upstream and [gradient.to(cases.dtype) for gradient in exact.upstream]
        return results

    answers = Answers(card, op, solve, case.inputs)
    if answers.not_finite():
        raise ValueError("the oracle returned NaN or infinity, so nothing can be checked against it")
    answers.read_only = cases.read_only(case)
    of_trusted = cases.step(trusted, cases.make(seed, phase))
    for name, errors in answers.calibrate(of_trusted, cases.dtype).items():
        precision, own = answers.precision_of(name, cases.dtype), card.comparison_of(name).limits
        answers.limits[name] = {
            each: own.get(each) or tolerance.limit(precision, each, errors[each]) for each in errors
        }
        if any(errors[each] > answers.limits[name][each] for each in errors):
            answers.disputed.add(name)
    if is_timed and (invisible := answers.invisible_changes()):
        raise ValueError(
            f"a kernel that never writes {invisible[0]} would pass, because rounding or "
            "the tolerance hides its change. Make the change larger, as with a higher learning rate"
        )
    return answers


class Checker(CheckerCalls):
    cases: Cases
    channel: TensorChannel
    _scenarios: ScenarioChecker

    def start(self, card: CardSpec, device: DeviceName) -> None:
        self.device = open_device(device)
        self._whole_card, self._reference = card, LoadedSide(Side("", card.trusted, "reference"), card)
        self._use(card)
        # Those of the step or scenario that was solved last, and for a step its seed and phase.
        self._answers: Answers | None = None
        self._solved: tuple[int, str] | None = None
        # Answers that a watch will ask for again after every save.
        self._kept: dict[tuple[int, str], Answers] = {}
        self._received: Tensors = {}

    def _use(self, card: CardSpec) -> None:
        self.card, self.op = card, load_op(card)
        if absent := [name for name in ("make_inputs", "oracle") if not hasattr(self.op, name)]:
            raise ValueError(f"{Path(card.op_file).name} does not define {', '.join(absent)}")
        self._trusted = self._reference.kernel(card)
        self._costs = CostModel(card, self.op, self._trusted)

    def _use_options_of(self, workload: Workload) -> None:
        if (card := self._whole_card.for_workload(workload)) != self.card:
            self._use(card)

    def create_channel(self, folder: str, use_ipc: bool) -> ChannelAddress:
        self.channel = TensorChannel.create(folder, use_ipc=use_ipc and self.device.name == "cuda")
        return self.channel.address

    def open(self, workload: Workload, constant_seed: int) -> Costs:
        self._answers = self._solved = None
        self._workload = workload
        self._use_options_of(workload)
        self.cases = Cases(self.card, self.op, workload, self.device.name, constant_seed)
        self.cases.require_repeatable(constant_seed)
        costs = {phase: self._costs.of(workload, phase) for phase in ("fwd", "train")}
        least = {phase: self._costs.declared(workload, phase) for phase in costs}
        # The peak that the floor assumes is that of bf16, and tensor cores multiply 8-bit numbers twice as fast.
        speed = 2 if self.cases.has_8_bit_inputs else 1
        self.make_room()
        return Costs(
            flops={phase: each.flops for phase, each in costs.items()},
            bytes_moved={phase: each.bytes_moved for phase, each in costs.items()},
            least_flops={phase: each.flops / speed for phase, each in least.items()},
            least_bytes={phase: each.bytes_moved for phase, each in least.items()},
            cache_bytes=self.device.cache_bytes,
            most_steps=max(1, self.device.budget_bytes // max(1, self.cases.input_bytes)),
        )

    def make_room(self) -> None:
        self.device.make_room()

    def release(self) -> None:
        self.device.release()

    def _solve(self, seed: int, phase: str) -> Answers:
        return answers_for(self.cases, self.op, self._trusted, seed, phase, is_timed=not self._workload.is_check)

    def _look_up(self, seed: int, phase: str, keep: bool) -> Answers:
        if (seed, phase) in self._kept:
            return self._kept[seed, phase]
        try:
            answers = self._solve(seed, phase)
        except torch.OutOfMemoryError:
            if not self._kept:
                raise
            answers = None
        if answers is None:  # out of the handler, whose traceback holds the failed try's tensors
            self._kept.clear()
            return self._solve(seed, phase)
        if keep and sum(each.size_bytes for each in (answers, *self._kept.values())) <= 2 * self.device.budget_bytes:
            self._kept[seed, phase] = answers
        return answers

    def solve(self, seed: int, phase: str, keep: bool) -> None:
        if self._solved != (seed, phase):
            self._answers = self._solved = None
            self._answers, self._solved = self._look_up(seed, phase, keep), (seed, phase)

    def expect(self, layouts: dict[str, TensorLayout]) -> int | FindingRecord:
        assert self._answers is not None
        if misfit := self._answers.misfit(layouts):
            return misfit
        self._received = {
            name: torch.empty(layout.shape, dtype=getattr(torch, layout.dtype), device=self.device.name)
            for name, layout in layouts.items()
        }
        self.device.synchronize()
        return sum(tensor.nbytes for tensor in self._received.values())

    def take(self, offset: int) -> None:
        self.channel.take(self._received, offset)
        self.device.synchronize()

    def verify(self) -> list[TensorError] | FindingRecord:
        received, self._received = self._received, {}
        assert self._answers is not None
        return self._answers.compare(received)

    def open_scenarios(self, base: Scenario, edits_file: str | None) -> Outline | Observation:
        self._answers = self._solved = None
        self._use_options_of(base.workload)
        edits = load_module(edits_file) if edits_file else None
        try:
            self._scenarios = ScenarioChecker(self.card, self.op, self._trusted, base, edits)
        except Exception as error:
            return self._skip(error)
        return self._scenarios.outline()

    def _skip(self, error: Exception) -> Observation:
        """A card need not support every scenario. But an error that has broken the device is raised again here."""
        self.device.synchronize()
        return Observation("skipped", why_skipped(error))

    def cost(self, workload: Workload, phase: str) -> tuple[float, float]:
        try:
            flops, bytes_moved = self._costs.estimate(workload, phase, self._scenarios.base.workload)
        except (ArithmeticError, ValueError, AssertionError):
            return 0.0, 0.0  # The card may not support this shape, which solving it will tell.
        return float(flops), float(bytes_moved)

    def solve_scenario(self, scenario: Scenario) -> Observation | None:
        self._answers = None
        self._scenarios.require_edit(scenario)
        try:
            self._scenarios.solve(scenario)
        except Exception as error:
            return self._skip(error)
        self._answers = self._scenarios.answers
        self.make_room()
        return None

    def judge_scenario(self, scenario: Scenario) -> Observation:
        received, self._received = self._received, {}
        try:
            return self._scenarios.judge(scenario, received)
        except Exception as error:
            if not self.card.comparisons:
                raise
            return self._skip(error)  # The card's own comparison need not support every scenario either.

    def plan_repeats(self, scenario: Scenario, param: str, elements: int) -> Repeated | Observation:
        try:
            return self._scenarios.plan_repeats(scenario, param, elements)
        except Exception as error:
            return self._skip(error)

    def script(self, scenario: Scenario, kernel: Implementation) -> str:
        return "" if self.solve_scenario(scenario) else self._scenarios.script(scenario, kernel)
