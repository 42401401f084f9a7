"""Combine the figures of kernels into figures of a whole step.

If one part is unknown the total is unknown, because a partial sum would be mistaken for a small total.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from forgekernel.ncu.metrics import STALLS
from forgekernel.ncu.records import Kernel


def _all_known(values: Iterable[float | None]) -> list[float]:
    listed = list(values)
    known = [value for value in listed if value is not None and math.isfinite(value)]
    return known if len(known) == len(listed) else []


def total(values: Iterable[float | None]) -> float | None:
    known = _all_known(values)
    return sum(known) if known else None


def largest(values: Iterable[float | None]) -> float | None:
    return max(_all_known(values), default=None)


def weighted_mean(values: Iterable[float | None], weights: Iterable[float | None]) -> float | None:
    known, known_weights = _all_known(values), _all_known(weights)
    if len(set(known)) == 1:
        return known[0]
    if not known or not sum(known_weights):
        return None
    return sum(value * weight for value, weight in zip(known, known_weights, strict=True)) / sum(known_weights)


def _scaled(value: float, units: Sequence[str]) -> str:
    power = min(int(math.log10(max(value, 1))) // 3, len(units) - 1)
    return f"{value / 1000**power:.4g} {units[power]}"


def time_text(time_ns: float) -> str:
    return _scaled(time_ns, ("ns", "µs", "ms", "s"))


def bytes_text(size_bytes: float) -> str:
    return _scaled(size_bytes, ("B", "kB", "MB", "GB", "TB"))


def count_text(count: float) -> str:
    return f"{count:,.2f}".removesuffix(".00")


def percent_text(percent: float) -> str:
    return f"{percent:.1f}%"


class Quantity(NamedTuple):
    """A figure of a step: the sum of some fields of each kernel, combined over the kernels."""

    label: str
    fields: tuple[str, ...]
    combine: Literal["sum", "max", "mean"]
    text: Callable[[float], str] = count_text

    def of_kernel(self, kernel: Kernel) -> float | None:
        return total(getattr(kernel, field) for field in self.fields)

    def of(self, kernels: Sequence[Kernel]) -> float | None:
        values = [self.of_kernel(kernel) for kernel in kernels]
        if self.combine == "mean":
            return weighted_mean(values, (kernel.time_ns for kernel in kernels))
        return total(values) if self.combine == "sum" else largest(values)


QUANTITIES = {
    "time_ns": Quantity("summed kernel time", ("time_ns",), "sum", time_text),
    "launches": Quantity("launches", ("launches",), "sum"),
    "regs_per_thread": Quantity("registers per thread", ("regs_per_thread",), "max"),
    "smem_bytes": Quantity("shared memory per block", ("smem_static_bytes", "smem_dynamic_bytes"), "max", bytes_text),
    "spill_sectors": Quantity("spilled sectors", ("spill_ld_sectors", "spill_st_sectors"), "sum"),
    "spill_ld_sectors": Quantity("spilled sectors loaded", ("spill_ld_sectors",), "sum"),
    "spill_st_sectors": Quantity("spilled sectors stored", ("spill_st_sectors",), "sum"),
    "bank_conflicts": Quantity("bank conflicts", ("bank_conflicts",), "sum"),
    "dram_bytes": Quantity("DRAM traffic", ("dram_read_bytes", "dram_write_bytes"), "sum", bytes_text),
    "dram_read_bytes": Quantity("DRAM reads", ("dram_read_bytes",), "sum", bytes_text),
    "dram_write_bytes": Quantity("DRAM writes", ("dram_write_bytes",), "sum", bytes_text),
    "occupancy_pct": Quantity("occupancy", ("occupancy_pct",), "mean", percent_text),
    "tensor_pct": Quantity("tensor-pipe use", ("tensor_pct",), "mean", percent_text),
    "dram_pct": Quantity("DRAM bandwidth use", ("dram_pct",), "mean", percent_text),
    **{
        f"stall_{reason}": Quantity(f"stalls on {cause}", (f"stall_{reason}",), "mean")
        for reason, cause in STALLS.items()
    },
}
