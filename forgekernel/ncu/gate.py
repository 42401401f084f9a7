"""Check a candidate's signature against the limits on NCU metrics (gate lines) that its card sets."""

import difflib
import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Literal, NamedTuple

import msgspec

from forgekernel.ncu.names import readable_name
from forgekernel.ncu.records import Signature
from forgekernel.ncu.step import QUANTITIES, Quantity, count_text

Status = Literal["passed", "failed", "inconclusive"]

_LIMITS = ("max", "min", "max_ratio", "min_ratio")
_EVERYDAY_NAMES = {
    "spills": "spill_sectors",
    "registers": "regs_per_thread",
    "regs": "regs_per_thread",
    "shared_memory": "smem_bytes",
    "warp_active_pct": "occupancy_pct",
    "dram_bytes_read": "dram_read_bytes",
    "dram_bytes_write": "dram_write_bytes",
    "duration": "time_ns",
}


class GateLine(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Inclusive limits on one figure of the step. A ratio is to the same figure of the reference."""

    metric: str
    max: float | None = None
    min: float | None = None
    max_ratio: float | None = None
    min_ratio: float | None = None

    def __post_init__(self) -> None:
        if self.metric not in QUANTITIES:
            raise ValueError(_unknown_metric(self.metric))
        limits = {key: getattr(self, key) for key in _LIMITS if getattr(self, key) is not None}
        if not limits:
            raise ValueError(f"The NCU line on {self.metric} sets no limit: give it one of {', '.join(_LIMITS)}")
        for key, limit in limits.items():
            if not 0 <= limit < math.inf:
                raise ValueError(f"{key} of the NCU line on {self.metric} must be finite and not negative, not {limit}")
        for low, high in (("min", "max"), ("min_ratio", "max_ratio")):
            if limits.get(low, 0) > limits.get(high, math.inf):
                raise ValueError(f"The NCU line on {self.metric} can never pass: its {low} is above its {high}")


class LineResult(msgspec.Struct, frozen=True):
    """`value` and `limit` are in the metric's own unit, even for a ratio. Of several limits, the worst is given."""

    metric: str
    status: Status
    value: float | None
    limit: float | None
    sentence: str


class _Bound(NamedTuple):
    is_upper: bool
    number: float
    is_ratio: bool


def _unknown_metric(metric: str) -> str:
    close = difflib.get_close_matches(metric.lower(), [*QUANTITIES, *_EVERYDAY_NAMES], n=1)
    if close:
        return f"Unknown NCU metric {metric!r}: did you mean {_EVERYDAY_NAMES.get(close[0], close[0])!r}?"
    return f"Unknown NCU metric {metric!r}: choose from {', '.join(QUANTITIES)}"


def evaluate(lines: Iterable[GateLine], candidate: Signature | None, reference: Signature | None) -> list[LineResult]:
    """One result for each line, in order. A line that could not be measured is inconclusive."""
    worst_first = ("failed", "inconclusive", "passed")
    results = []
    for line in lines:
        bounds = [
            _Bound(key.startswith("max"), number, key.endswith("ratio"))
            for key in _LIMITS
            if (number := getattr(line, key)) is not None
        ]
        checked = [_check(line.metric, bound, candidate, reference) for bound in bounds]
        results.append(min(checked, key=lambda result: worst_first.index(result.status)))
    return results


def _check(metric: str, bound: _Bound, candidate: Signature | None, reference: Signature | None) -> LineResult:
    quantity = QUANTITIES[metric]
    value = quantity.of(candidate.kernels) if candidate else None
    base = quantity.of(reference.kernels) if reference else None

    def inconclusive(reason: str) -> LineResult:
        limit = None if bound.is_ratio else bound.number
        return LineResult(metric, "inconclusive", value, limit, f"Could not check {quantity.label}: {reason}.")

    if candidate is None or value is None:
        return inconclusive(_why_unknown(quantity, candidate, "candidate"))
    limit, origin = bound.number, ""
    if bound.is_ratio:
        if reference is None or base is None:
            return inconclusive(_why_unknown(quantity, reference, "reference"))
        if candidate.source != reference.source:
            return inconclusive("one signature is from ncu and the other from CUPTI, which count differently")
        # In floats 1.15 * 100 is below 115, which would fail a value that is exactly on the line.
        limit = float(Fraction(str(bound.number)) * Fraction(str(base)))
        origin = f" ({bound.number:g}× the reference's {quantity.text(base)})"

    passed = value <= limit if bound.is_upper else value >= limit
    text = quantity.text
    if value != limit and text(value) == text(limit):
        text = count_text if count_text(value) != count_text(limit) else repr
    relation = ("within" if passed else "above") if bound.is_upper else ("meeting" if passed else "below")
    sentence = (
        f"{quantity.label[0].upper()}{quantity.label[1:]}: {text(value)}, "
        f"{relation} the {'limit' if bound.is_upper else 'minimum'} of {text(limit)}{origin}"
    )
    if not passed and bound.is_upper and quantity.combine != "mean":
        worst = max(candidate.kernels, key=lambda kernel: quantity.of_kernel(kernel) or 0)
        sentence += f"; most in {readable_name(worst.name)}"
    return LineResult(metric, "passed" if passed else "failed", value, limit, sentence + ".")


def _why_unknown(quantity: Quantity, signature: Signature | None, side: str) -> str:
    if signature is None or not signature.kernels:
        return f"the {side} has no signature"
    lacking = [kernel for kernel in signature.kernels if quantity.of_kernel(kernel) is None]
    if not lacking:
        return f"a kernel of the {side} has no duration to weight it by"
    if signature.source == "cupti" and quantity.fields != ("time_ns",):
        return f"the {side}'s signature is CUPTI's kernel table, which has no counters"
    others = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
    return f"it was not measured for the {side}'s {readable_name(lacking[0].name)}{others}"
