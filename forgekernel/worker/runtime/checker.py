"""Holds the oracle and checks what a subject hands over."""

import math
from dataclasses import dataclass

import torch

from ..hardware.devices import open_device
from ..protocol.findings import Finding, Json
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


class Judge:
    """Each public method is one order of the coordinator's."""

    cases: Cases
    mailbox: TensorChannel

    def __init__(self, card: Json, device: str) -> None:
        self.card = card
        self.device = open_device(device)
        self.op = load_module(card["op_file"])
        if absent := [name for name in ("make_inputs", "oracle", "flops", "bytes_moved") if not hasattr(self.op, name)]:
            raise ValueError(f"op.py does not define {', '.join(absent)}")
        self._trusted = load_implementation(card["trusted"], card)
        self._answers: _Answers | None = None
        # Answers that a watch will ask for again after every save.
        self._kept: dict[tuple[int, str], _Answers] = {}
        self._received: Tensors = {}

    def create_mailbox(self, folder: str) -> Json:
        self.mailbox = TensorChannel.create(self.device.name, folder)
        return self.mailbox.address

    def open(self, workload: Json, constant_seed: int) -> None:
        self._answers = None
        self.cases = Cases(self.card, self.op, workload, self.device.name, constant_seed)
        self.cases.require_repeatable(constant_seed)
        self.make_room()

    def make_room(self) -> None:
        self.device.make_room()

    def release(self) -> None:
        self.device.release()

    def costs(self, workload: Json) -> Json:
        """What the open workload costs by the card's own counts, and how many of its steps fit in memory at once."""
        params, itemsize = workload["params"], self.cases.dtype.itemsize
        flops = {phase: self.op.flops(phase=phase, **params) for phase in ("fwd", "train")}
        moved = {phase: self.op.bytes_moved(phase=phase, itemsize=itemsize, **params) for phase in flops}
        for name, counts in (("flops", flops), ("bytes_moved", moved)):
            if not all(isinstance(count, int | float) and 0 <= count < math.inf for count in counts.values()):
                raise ValueError(f"{name} must return a finite number, zero or more, and returns {counts}")
        return {
            "flops": flops,
            "bytes": moved,
            "cache_bytes": self.device.cache_bytes,
            "most_steps": max(1, self.device.budget_bytes // max(1, self.cases.input_bytes)),
        }

    def _solve(self, seed: int, phase: str) -> _Answers:
        case = self.cases.make(seed, phase)
        wide = getattr(torch, self.card["oracle_dtype"])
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

    def expect(self, seed: int, phase: str, manifest: Json, keep: bool) -> Json:
        """Make room for a subject's step. Returns its size in bytes, or what is wrong with its shapes and dtypes."""
        if self._answers is None or self._answers.key != (seed, phase):
            self._answers = None
            self._answers = self._look_up(seed, phase, keep)
        answers = self._answers
        for name, truth in answers.truths.items():
            shape, dtype = manifest[name]
            if shape != list(truth.tensor.shape):
                return _against(Finding("incorrect", f"{name} has shape {shape}, not {list(truth.tensor.shape)}."))
            if dtype not in answers.dtypes[name]:
                return _against(Finding("incorrect", f"{name} is {dtype}, not {' or '.join(answers.dtypes[name])}."))
        self._received = {
            name: torch.empty(shape, dtype=getattr(torch, dtype), device=self.device.name)
            for name, (shape, dtype) in manifest.items()
        }
        self.device.synchronize()
        return {"size_bytes": sum(tensor.nbytes for tensor in self._received.values())}

    def take(self, offset: int) -> None:
        self.mailbox.take(self._received, offset)
        self.device.synchronize()

    def verify(self) -> Json:
        """Every error beside its limit, and the finding if one is over or an input was changed."""
        answers, received, self._received = self._answers, self._received, {}
        assert answers is not None
        for name, original in answers.inputs.items():
            if not same_bits(original, received[name].to(original.dtype)):
                reason = f"It changed the {name}. Only inputs that the card lists as `overwritable` may be written."
                return _against(Finding("rejected", reason))
        errors: list[Json] = []
        reasons, mismatches = [], []
        for name, truth in answers.truths.items():
            measured = truth.errors(received[name])
            rows: list[Json] = [
                {
                    "tensor": name,
                    "measure": measure,
                    "place": list(error.place),
                    "error": error.size if math.isfinite(error.size) else None,
                    "limit": answers.limits[name][measure],
                }
                for measure, error in measured.items()
            ]
            errors += rows
            if over := [row for row in rows if row["error"] is None or row["error"] > row["limit"]]:
                reasons.append(_sentence(over, received[name], truth.tensor))
                if name in answers.disputed:
                    reasons.append(f"The card's trusted reference fails on {name} too: it, or the oracle, is wrong.")
                mismatches += over
        if reasons:
            return _against(Finding("incorrect", *reasons, mismatches=mismatches))
        return {"errors": errors}


def _against(finding: Finding) -> Json:
    """A finding against the subject is an answer of the judge's, not a failure of its own."""
    return {"finding": finding.to_json()}


def _sentence(over: list[Json], got: torch.Tensor, wanted: torch.Tensor) -> str:
    parts = []
    for row in over if got.dim() else over[:1]:
        size = "not finite" if row["error"] is None else f"{row['error']:.2e}"
        where = "the whole tensor" if row["measure"] == "tensor" else f"{row['measure']} {row['place']}"
        parts.append(f"{size} in {where} (limit {row['limit']:.2e})")
    name, place = over[-1]["tensor"], over[-1]["place"]
    opening = f"{name} is off"
    if len(place) == got.dim():
        opening = f"{name}{place or ''} is {got[*place]:.6g} where the oracle has {wanted[*place]:.6g}"
    return f"{opening}. The relative error is {', '.join(parts)}."
