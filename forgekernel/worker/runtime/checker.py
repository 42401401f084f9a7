"""Compute the oracle's answers, and compare a runner's results with them."""

import math
from dataclasses import dataclass

import torch

from ..hardware.devices import open_device
from ..protocol.cards import CardSpec, DeviceName, Workload
from ..protocol.findings import Finding, FindingRecord, TensorError
from ..protocol.runtime import ChannelAddress, CheckerCalls, Costs, TensorLayout
from . import tolerance
from .cases import Case, Cases, Tensors, same_bits
from .loader import load_implementation, load_module
from .tensor_channel import TensorChannel, dtype_name


@dataclass
class _Answers:
    key: tuple[int, str]
    inputs: Tensors
    truths: dict[str, tolerance.Truth]
    dtypes: dict[str, list[str]]
    limits: dict[str, dict[str, float]]
    # The tensors on which the trusted reference is itself over a limit.
    disputed: set[str]

    @property
    def size_bytes(self) -> int:
        return sum(each.nbytes for each in (*self.inputs.values(), *(truth.tensor for truth in self.truths.values())))


class Checker(CheckerCalls):
    cases: Cases
    channel: TensorChannel

    def start(self, card: CardSpec, device: DeviceName) -> None:
        self.card = card
        self.device = open_device(device)
        self.op = load_module(card.op_file)
        if absent := [name for name in ("make_inputs", "oracle", "flops", "bytes_moved") if not hasattr(self.op, name)]:
            raise ValueError(f"op.py does not define {', '.join(absent)}")
        self._trusted = load_implementation(card.trusted, card)
        self._answers: _Answers | None = None
        # Answers that a watch will ask for again after every save.
        self._kept: dict[tuple[int, str], _Answers] = {}
        self._received: Tensors = {}

    def create_channel(self, folder: str) -> ChannelAddress:
        self.channel = TensorChannel.create(self.device.name, folder)
        return self.channel.address

    def open(self, workload: Workload, constant_seed: int) -> Costs:
        self._answers = None
        self.cases = Cases(self.card, self.op, workload, self.device.name, constant_seed)
        self.cases.require_repeatable(constant_seed)
        self.make_room()
        return self._costs(workload)

    def make_room(self) -> None:
        self.device.make_room()

    def release(self) -> None:
        self.device.release()

    def _costs(self, workload: Workload) -> Costs:
        params, itemsize = workload.params, self.cases.dtype.itemsize
        flops = {phase: self.op.flops(phase=phase, **params) for phase in ("fwd", "train")}
        moved = {phase: self.op.bytes_moved(phase=phase, itemsize=itemsize, **params) for phase in flops}
        for name, counts in (("flops", flops), ("bytes_moved", moved)):
            if not all(isinstance(count, int | float) and 0 <= count < math.inf for count in counts.values()):
                raise ValueError(f"{name} must return a finite number, zero or more, and returns {counts}")
        most_steps = max(1, self.device.budget_bytes // max(1, self.cases.input_bytes))
        return Costs(flops, moved, self.device.cache_bytes, most_steps)

    def _solve(self, seed: int, phase: str) -> _Answers:
        case = self.cases.make(seed, phase)
        wide = getattr(torch, self.card.oracle_dtype)
        inputs = {
            name: value.detach().to(wide, copy=True).requires_grad_(value.requires_grad)
            if isinstance(value, torch.Tensor) and value.is_floating_point()
            else value
            for name, value in case.inputs.items()
        }
        exact = Case(inputs, case.generator, phase, case.upstream)
        truths = {name: tolerance.Truth(tensor) for name, tensor in self.cases.step(self.op.oracle, exact).items()}
        case.upstream = exact.upstream and [gradient.to(self.cases.dtype) for gradient in exact.upstream]
        del inputs, exact
        answers = _Answers((seed, phase), self.cases.read_only(case), truths, {}, {}, set())
        for name, tensor in self.cases.step(self._trusted, self.cases.make(seed, phase)).items():
            if tensor.shape != truths[name].tensor.shape:
                raise ValueError(f"the trusted reference and the oracle disagree on the shape of {name}")
            # Libraries differ on whether a scalar loss comes back in float32 or in the inputs' dtype.
            dtypes = {tensor.dtype} | ({torch.float32, self.cases.dtype} if tensor.dim() == 0 else set())
            answers.dtypes[name] = sorted(dtype_name(dtype) for dtype in dtypes)
            answers.limits[name] = {}
            for measure, error in truths[name].errors(tensor).items():
                answers.limits[name][measure] = tolerance.limit(self.cases.dtype, measure, error.size)
                if error.size > answers.limits[name][measure]:
                    answers.disputed.add(name)
        return answers

    def _look_up(self, seed: int, phase: str, keep: bool) -> _Answers:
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

    def expect(self, seed: int, phase: str, layouts: dict[str, TensorLayout], keep: bool) -> int | FindingRecord:
        if self._answers is None or self._answers.key != (seed, phase):
            self._answers = None
            self._answers = self._look_up(seed, phase, keep)
        answers = self._answers
        for name, truth in answers.truths.items():
            shape, dtype = layouts[name].shape, layouts[name].dtype
            if shape != list(truth.tensor.shape):
                return Finding("incorrect", f"{name} has shape {shape}, not {list(truth.tensor.shape)}.").record
            if dtype not in answers.dtypes[name]:
                return Finding("incorrect", f"{name} is {dtype}, not {' or '.join(answers.dtypes[name])}.").record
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
        answers, received, self._received = self._answers, self._received, {}
        assert answers is not None
        for name, original in answers.inputs.items():
            if not same_bits(original, received[name].to(original.dtype)):
                reason = f"It changed the {name}. Only inputs that the card lists as `overwritable` may be written."
                return Finding("rejected", reason).record
        errors: list[TensorError] = []
        reasons, mismatches = [], []
        for name, truth in answers.truths.items():
            measured, limits = truth.errors(received[name]), answers.limits[name]
            rows = [
                TensorError(name, measure, list(place), size if math.isfinite(size) else None, limits[measure])
                for measure, (size, place) in measured.items()
            ]
            errors += rows
            if over := [row for row in rows if row.error is None or row.error > row.limit]:
                reasons.append(_sentence(over, received[name], truth.tensor))
                if name in answers.disputed:
                    reasons.append(f"The card's trusted reference fails on {name} too: it, or the oracle, is wrong.")
                mismatches += over
        if reasons:
            return Finding("incorrect", *reasons, mismatches=mismatches).record
        return errors


def _sentence(over: list[TensorError], got: torch.Tensor, wanted: torch.Tensor) -> str:
    parts = []
    for row in over if got.dim() else over[:1]:
        size = "not finite" if row.error is None else f"{row.error:.2e}"
        where = _where(row)
        parts.append(f"{size} in {where} (limit {row.limit:.2e})")
    name, place = over[-1].tensor, over[-1].place
    opening = f"{name} is off"
    if len(place) == got.dim():
        opening = f"{name}{place or ''} is {got[*place]:.6g} where the oracle has {wanted[*place]:.6g}"
    return f"{opening}. The relative error is {', '.join(parts)}."


def _where(error: TensorError) -> str:
    """A tensor with one axis is a single row, which has no index."""
    if error.measure == "tensor":
        return "the whole tensor"
    return f"{error.measure} {error.place}" if error.place else f"its only {error.measure}"
