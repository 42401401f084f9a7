"""Define the records of a profile: launches as ncu lists them, and the signature that the archive stores."""

from typing import Literal

import msgspec

from forgekernel.errors import NoMeasurementError

Dims = tuple[int, int, int]


class NoSignatureError(NoMeasurementError):
    """The output holds no usable profile. The message says why."""


class Launch(msgspec.Struct, frozen=True):
    """One kernel launch. `values` has only what was measured, under the names and in the units of `Kernel`."""

    name: str
    values: dict[str, float] = {}
    grid: Dims | None = None
    block: Dims | None = None


class Kernel(msgspec.Struct, frozen=True, omit_defaults=True):
    """All launches of one kernel in a step. A figure is None unless every launch reported it."""

    name: str
    launches: int
    time_ns: float | None
    pct: float | None

    # The shape of the longest launch.
    grid: Dims | None = None
    block: Dims | None = None
    grid_size: int | None = None
    block_size: int | None = None

    # The largest of any launch.
    regs_per_thread: int | None = None
    smem_static_bytes: int | None = None
    smem_dynamic_bytes: int | None = None

    # Summed over the launches.
    spill_ld_sectors: int | None = None
    spill_st_sectors: int | None = None
    bank_conflicts: int | None = None
    bank_conflicts_ld: int | None = None
    bank_conflicts_st: int | None = None
    smem_wavefronts_ld: int | None = None
    smem_wavefronts_st: int | None = None
    dram_read_bytes: int | None = None
    dram_write_bytes: int | None = None

    # Means over the launches, weighted by time. A stall is in warps stalled for each instruction issued.
    occupancy_pct: float | None = None
    tensor_pct: float | None = None
    dram_pct: float | None = None
    stall_long_scoreboard: float | None = None
    stall_short_scoreboard: float | None = None
    stall_barrier: float | None = None
    stall_mio_throttle: float | None = None
    stall_lg_throttle: float | None = None
    stall_math_pipe_throttle: float | None = None
    stall_wait: float | None = None


class Signature(msgspec.Struct, frozen=True):
    """The kernels of one step, most time first. The total is None if any launch has no duration."""

    source: Literal["ncu", "cupti"]
    kernels: list[Kernel]
    total_time_ns: float | None
