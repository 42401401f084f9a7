"""Combine launches into a signature, and summarise a signature as the archive's short `ncu` block."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec

from forgekernel.ncu.metrics import COUNTERS, TIME, Metric
from forgekernel.ncu.records import Dims, Kernel, Launch, NoSignatureError, Signature
from forgekernel.ncu.step import largest, total, weighted_mean


def signature_of(launches: Iterable[Launch]) -> Signature:
    """The signature of the step made of these launches."""
    by_name: dict[str, list[Launch]] = {}
    for launch in launches:
        by_name.setdefault(launch.name, []).append(launch)
    return _signature("ncu", [_kernel(name, group) for name, group in by_name.items()])


def signature_from_times(rows: Iterable[tuple[str, int, float | None]]) -> Signature:
    """A signature without counters, from CUPTI's rows of name, launches and their summed time in ns."""
    kernels: dict[str, Kernel] = {}
    for name, launches, time_ns in rows:
        earlier = kernels.get(name, Kernel(name, 0, 0.0, None))
        usable = time_ns if time_ns is not None and 0 < time_ns < math.inf else None
        kernels[name] = Kernel(name, earlier.launches + launches, total([earlier.time_ns, usable]), None)
    return _signature("cupti", list(kernels.values()))


def _signature(source: Literal["ncu", "cupti"], kernels: list[Kernel]) -> Signature:
    if not kernels:
        raise NoSignatureError("No kernels ran in the profiled step, so it has no signature.")
    kernels.sort(key=lambda kernel: -(kernel.time_ns or 0))
    total_ns = total(kernel.time_ns for kernel in kernels)
    if total_ns:
        kernels = [msgspec.structs.replace(k, pct=round(100 * (k.time_ns or 0) / total_ns, 2)) for k in kernels]
    return Signature(source, kernels, total_ns)


def _kernel(name: str, launches: Sequence[Launch]) -> Kernel:
    times = [launch.values.get(TIME.field) for launch in launches]
    longest = max(launches, key=lambda launch: launch.values.get(TIME.field, 0))
    figures: dict[str, Any] = {metric.field: _combined(metric, launches, times, longest) for metric in COUNTERS}
    for size, dims in (("grid_size", longest.grid), ("block_size", longest.block)):
        if dims is not None:
            figures[size] = math.prod(dims)
    if figures["bank_conflicts"] is None and None not in (figures["bank_conflicts_ld"], figures["bank_conflicts_st"]):
        figures["bank_conflicts"] = figures["bank_conflicts_ld"] + figures["bank_conflicts_st"]
    return Kernel(name, len(launches), total(times), None, longest.grid, longest.block, **figures)


def _combined(metric: Metric, launches: Sequence[Launch], times: list[float | None], longest: Launch) -> float | None:
    values = [launch.values.get(metric.field) for launch in launches]
    if metric.combine == "mean":
        mean = weighted_mean(values, times)
        return None if mean is None else round(mean, 4)
    if metric.combine == "longest":
        count = longest.values.get(metric.field)
    else:
        count = total(values) if metric.combine == "sum" else largest(values)
    return None if count is None else round(count)


def summary(signature: Signature) -> dict[str, float | str | None]:
    """Summarise the kernel that takes most time, with its times and counts per launch, and add the step's totals."""
    kernels = signature.kernels
    is_known = bool(kernels) and (len(kernels) == 1 or kernels[0].time_ns is not None)
    top = kernels[0] if is_known else Kernel("", 0, None, None)

    def per_launch(value: float | None) -> float | None:
        if value is None:
            return None
        return value / top.launches if value % top.launches else int(value // top.launches)

    return {
        "time_ns": per_launch(top.time_ns),
        "regs_per_thread": top.regs_per_thread,
        "spill_ld_sectors": per_launch(top.spill_ld_sectors),
        "spill_st_sectors": per_launch(top.spill_st_sectors),
        "bankconf_st": per_launch(top.bank_conflicts_st),
        "bankconf_ld": per_launch(top.bank_conflicts_ld),
        "smem_wavefronts_st": per_launch(top.smem_wavefronts_st),
        "smem_wavefronts_ld": per_launch(top.smem_wavefronts_ld),
        "tensor_pct": top.tensor_pct,
        "warp_active_pct": top.occupancy_pct,
        "stall_long_sb": top.stall_long_scoreboard,
        "stall_mio": top.stall_mio_throttle,
        "stall_barrier": top.stall_barrier,
        "dram_pct": top.dram_pct,
        "dram_bytes_read": per_launch(top.dram_read_bytes),
        "dram_bytes_write": per_launch(top.dram_write_bytes),
        "smem_static": top.smem_static_bytes,
        "smem_dynamic": top.smem_dynamic_bytes,
        "block_size": top.block_size,
        "block_size_dims": _dims_text(top.block),
        "grid_size": top.grid_size,
        "grid_size_dims": _dims_text(top.grid),
        "dominant_launches": top.launches or None,
        "kernel_count": len(kernels),
        "total_launches": sum(kernel.launches for kernel in kernels),
        "total_time_ns": signature.total_time_ns,
        "dominant_time_pct": top.pct,
    }


def _dims_text(dims: Dims | None) -> str | None:
    return None if dims is None else "x".join(map(str, dims))
