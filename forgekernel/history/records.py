"""Define the records of history and of its analysis. Every released version must stay readable: see tests/formats/.

Times are ISO 8601 in UTC. A `size` is a relative change of time: +0.03 takes 3% longer.
"""

from collections.abc import Iterable
from typing import Literal

import msgspec

from forgekernel.archive.records import Positive, Reading
from forgekernel.worker.protocol.measurements import Clocks

SCHEMA_VERSION = 1

Source = Literal["nightly", "gate", "baseline"]
# The three questions: did our kernel get slower or wrong, did a reference move, is a machine slow.
Cause = Literal["kernel", "reference", "machine"]
Mark = Literal["slower", "below_threshold", "wrong"]
# `error` is a failure of the infrastructure or the card. `pending` has not finished, as after an interrupt.
GateStatus = Literal["passed", "red", "inconclusive", "error", "skipped", "pending"]
NightStatus = Literal["green", "red", "error", "interrupted", "running", "planned"]


class SeriesKey(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False, cache_hash=True):
    """Only points with one key are compared."""

    op: str
    source: Source
    # One of: the file's path in the workspace, followed by `against NAME` if it was gated against another version of
    # itself; a bench command; or a reference's name.
    candidate: str
    workload: str
    # A digest of the workload in card.toml, and for a baseline of op.py too. None for a bench script.
    definition: str | None = None
    hardware: str
    phase: str | None = None
    regime: str
    window: str
    # Set only if this gate's entry in the nightly's list names a backend.
    backend: str | None = None
    # Whether the candidate is one of the card's references. Its changes then count as a reference's, not a kernel's.
    is_reference: bool = False
    simulated: bool = False

    @property
    def label(self) -> str:
        place = f" on {self.backend}" if self.backend else ""
        return f"{self.op} {self.candidate}{place}, {self.workload}, {self.regime}"


class Setting(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The code, the environment and the machine of a measurement."""

    commit: str | None = None
    # A hash of the candidate and its local imports.
    source_hash: str | None = None
    # A digest of the card's op.py.
    card: str | None = None
    # The target, and its library's version with a digest of its file.
    reference: str | None = None
    library: str | None = None
    # The same as `library`, for a candidate that is itself a reference.
    candidate_library: str | None = None
    torch: str | None = None
    triton: str | None = None
    cuda: str | None = None
    driver: str | None = None
    python: str | None = None
    timing_method: int | None = None
    backend: str | None = None
    host: str | None = None
    gpu_uuid: str | None = None


class Point(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False, tag="point", tag_field="record"):
    """One workload in one regime in one job. A baseline has only `candidate_ms`, and a wrong kernel no time at all."""

    schema_version: int
    # The same in every copy, so that merging makes no duplicates.
    id: str
    # The night or the command. A night has several points of a series if it confirmed something.
    run: str
    created: str
    job: str | None = None
    key: SeriesKey
    setting: Setting
    # The gate's own verdict, which ignores history.
    verdict: str | None = None
    passed: bool | None = None
    # The problem that the nightly confirmed in this series. It turns the night red, except when the candidate is a
    # reference and the problem is `slower`.
    red: Mark | None = None
    reason: str | None = None
    min_speedup: float | None = None
    speedup: Positive | None = None
    speedup_low: Positive | None = None
    speedup_high: Positive | None = None
    candidate_ms: Positive | None = None
    reference_ms: Positive | None = None
    contended: bool | None = None
    # The GPU's clocks during the comparison.
    clocks: Clocks | None = None
    # The candidate's windows, host-bound ratio, rates and peak memory.
    reading: Reading | None = None


class LostTarget(msgspec.Struct, frozen=True, kw_only=True):
    """A reference that used to be a workload's target, and that the baseline in force lacks."""

    workload: str
    hardware: str
    reference: str
    # When it was last the target.
    seen: str

    def is_accepted(self, acceptances: Iterable["Acceptance"]) -> bool:
        """An acceptance holds until the reference is the target again."""
        return any(
            (each.key.workload, each.key.hardware, each.lost_target) == (self.workload, self.hardware, self.reference)
            and each.created > self.seen
            for each in acceptances
        )


class Acceptance(msgspec.Struct, frozen=True, kw_only=True, tag="acceptance", tag_field="record"):
    """An intended slowdown. Later nights are compared with the speed from the night `run` on, and nothing earlier."""

    schema_version: int = SCHEMA_VERSION
    id: str
    created: str
    key: SeriesKey
    run: str
    reason: str
    size: float | None = None
    commit: str | None = None
    # Set if what is accepted is not a slowdown, but the loss of this reference as the target of the key's workload.
    lost_target: str | None = None


class GateRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How one entry of the nightly's list ended."""

    op: str
    candidate: str
    backend: str
    workloads: list[str] = []
    regimes: list[str] = []
    status: GateStatus
    reasons: list[str] = []
    lost_targets: list[LostTarget] = []


class NightRecord(msgspec.Struct, frozen=True, kw_only=True):
    """How a night ended. It is written when the night starts, and again when it ends."""

    schema_version: int = SCHEMA_VERSION
    run: str
    created: str
    commit: str | None = None
    # The command's operators and `--backend`. With no operators it ran them all.
    ops: list[str] = []
    backend: str
    status: NightStatus
    exit_code: int | None = None
    gates: list[GateRecord] = []
    notes: list[str] = []


class Difference(msgspec.Struct, frozen=True):
    """`what` is a field of `Setting`."""

    what: str
    before: str | None
    after: str | None


class Change(msgspec.Struct, frozen=True, kw_only=True):
    cause: Cause
    shape: Literal["step", "drift"]
    # The first point that shows it: its place in `Series.points`, its time and its night.
    index: int
    since: str
    run: str
    # The last point of a drift.
    until: str | None = None
    size: float
    per_week: float | None = None
    speedup_before: float | None = None
    speedup_after: float | None = None
    # What changed then.
    differences: list[Difference] = []
    # The reason, if it has been accepted.
    accepted: str | None = None


class Series(msgspec.Struct, frozen=True, kw_only=True):
    key: SeriesKey
    # Oldest first, as are the others.
    points: list[Point]
    changes: list[Change] = []
    acceptances: list[Acceptance] = []


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """An answer to one of the three questions. A move of a reference or a machine is never red."""

    kind: Cause
    problem: Literal["slower", "below_threshold", "wrong", "moved", "slow"]
    red: bool
    # The kernel's file, the reference's name, or the host with its GPU.
    subject: str
    sentence: str
    # None for a finding about a machine, which draws on many series.
    key: SeriesKey | None = None
    since: str | None = None
    size: float | None = None
    shape: Literal["step", "drift"] | None = None
    differences: list[Difference] = []


class Trends(msgspec.Struct, frozen=True, kw_only=True):
    """The analysed history. `findings` are those that still hold after each series' latest night, red ones first."""

    schema_version: int = SCHEMA_VERSION
    series: list[Series] = []
    findings: list[Finding] = []
    # Oldest first.
    nights: list[NightRecord] = []
    # Whether any series is simulated.
    simulated: bool = False
    notes: list[str] = []
