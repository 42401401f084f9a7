"""Hold the oracle's results for one step, and compare a kernel's results with them."""

import math
from dataclasses import dataclass, field

import torch

from ..protocol.findings import Finding, FindingRecord, TensorError
from ..protocol.runtime import TensorLayout
from .cases import Tensors, same_bits
from .tensor_channel import dtype_name
from .tolerance import Truth


@dataclass
class Answers:
    truths: dict[str, Truth]
    # What the step must leave as it was.
    inputs: Tensors = field(default_factory=dict)
    dtypes: dict[str, list[str]] = field(default_factory=dict)
    # By result and measure.
    limits: dict[str, dict[str, float]] = field(default_factory=dict)
    # The results on which the trusted reference is itself over a limit.
    disputed: set[str] = field(default_factory=set)

    @property
    def size_bytes(self) -> int:
        return sum(each.nbytes for each in (*self.inputs.values(), *(truth.tensor for truth in self.truths.values())))

    def trusted_errors(self, name: str, trusted: torch.Tensor, dtype: torch.dtype) -> dict[str, float]:
        """Measure the trusted reference's result, and allow a kernel the same dtype. `dtype` is the workload's."""
        if trusted.shape != self.truths[name].tensor.shape:
            raise ValueError(f"the trusted reference and the oracle disagree on the shape of {name}")
        # Libraries differ on whether a scalar loss comes back in float32 or in the inputs' dtype.
        dtypes = {trusted.dtype} | ({torch.float32, dtype} if trusted.dim() == 0 else set())
        self.dtypes[name] = sorted(map(dtype_name, dtypes))
        return {measure: error.size for measure, error in self.truths[name].errors(trusted).items()}

    def misfit(self, layouts: dict[str, TensorLayout]) -> FindingRecord | None:
        for name, truth in self.truths.items():
            shape, dtype = layouts[name].shape, layouts[name].dtype
            if shape != list(truth.tensor.shape):
                return Finding("incorrect", f"{name} has shape {shape}, not {list(truth.tensor.shape)}.").record
            if dtype not in self.dtypes[name]:
                return Finding("incorrect", f"{name} is {dtype}, not {' or '.join(self.dtypes[name])}.").record
        return None

    def compare(self, received: Tensors) -> list[TensorError] | FindingRecord:
        for name, original in self.inputs.items():
            if not same_bits(original, received[name].to(original.dtype)):
                reason = f"It changed the {name}. Only inputs that the card lists as `overwritable` may be written."
                return Finding("rejected", reason).record
        errors: list[TensorError] = []
        reasons, mismatches = [], []
        for name, truth in self.truths.items():
            rows = [
                TensorError(
                    name, measure, list(place), size if math.isfinite(size) else None, self.limits[name][measure]
                )
                for measure, (size, place) in truth.errors(received[name]).items()
            ]
            errors += rows
            if over := [row for row in rows if row.error is None or row.error > row.limit]:
                reasons.append(_sentence(over, received[name], truth.tensor))
                if name in self.disputed:
                    reasons.append(f"The card's trusted reference fails on {name} too: it, or the oracle, is wrong.")
                mismatches += over
        return Finding("incorrect", *reasons, mismatches=mismatches).record if reasons else errors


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
