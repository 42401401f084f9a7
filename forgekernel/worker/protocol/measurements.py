"""Carry what was measured of one implementation on one workload."""

from dataclasses import dataclass, field

from ..stats.intervals import Interval
from ..stats.stopping import Limit
from .findings import TensorError

# A kernel's name, its launches in one step, and their time in ns.
KernelTime = tuple[str, int, float]


@dataclass(frozen=True)
class Check:
    name: str
    phase: str
    errors: list[TensorError]


@dataclass(frozen=True)
class Clocks:
    sm_mhz: float | None
    memory_mhz: float | None
    power_w: float | None
    throttle_reasons: list[str] | None


@dataclass(frozen=True)
class Windows:
    """The time of a step in each window, in ms. The CPU has only `call`."""

    busy: float | None
    graph: float | None
    pipelined: float | None
    host: float | None
    call: float

    @property
    def anchor_ms(self) -> float:
        """The time that a verdict rests on."""
        return self.busy or self.call


@dataclass(frozen=True, kw_only=True)
class RawReading:
    """The client derives rates from this, and stores the whole as a `Reading`."""

    workload: str
    phase: str
    windows: Windows
    # Why each null window is null.
    missing: dict[str, str]
    peak_memory_bytes: int
    flops: float
    bytes_moved: float
    clocks: Clocks | None
    kernel_times: list[KernelTime] | None
    reference: str | None = None


@dataclass(frozen=True)
class SustainedReading:
    """Steps that ran back to back. `load` is the share of that time that the GPU worked."""

    ms: float
    joules: float | None
    load: float
    clocks: Clocks | None


@dataclass(frozen=True, kw_only=True)
class PairedTiming:
    """A side and its target, timed in turns in one window. The interval is of the target's time over the side's."""

    interval: Interval
    limit: Limit
    reference_ms: float
    candidate_ms: float
    # The longest wait for the GPU, or 0 if no other process was using it.
    delay_ms: float
    window: str
    pairs: int
    sampling_s: float
    clocks: Clocks | None
    # In the sustained regime: the `candidate`, and the `reference` if it ran.
    sides: dict[str, SustainedReading] = field(default_factory=dict)


@dataclass(frozen=True)
class SpeedComparison:
    """`pipelined` is measured only where the host limits the step, and `sustained` only on request."""

    anchor: PairedTiming
    pipelined: PairedTiming | None
    sustained: PairedTiming | None

    @property
    def sampling_s(self) -> float:
        return sum(each.sampling_s for each in (self.anchor, self.pipelined, self.sustained) if each)
