"""What history stores, and what is made of it. Every released version must stay readable: see tests/formats/.

Times are ISO 8601 in UTC. A `size` is a relative change of time: +0.03 takes 3% longer.
"""

from typing import Literal

import msgspec

from forgekernel.archive.records import Positive, Reading
from forgekernel.worker.protocol.measurements import Clocks

SCHEMA_VERSION = 1

Source = Literal["nightly", "gate", "baseline"]
# The three questions: did our kernel get slower or wrong, did a reference move, is a machine slow.
Cause = Literal["kernel", "reference", "machine"]
Mark = Literal["slower", "below_threshold", "wrong"]


class SeriesKey(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False, cache_hash=True):
    """Only points with one key are compared."""

    op: str
    source: Source
    # The file, from the workspace's root, and `against NAME` if it met itself; a bench command; or a reference's name.
    candidate: str
    workload: str
    # A digest of the workload in card.toml, and for a baseline of op.py too. None for a bench script.
    definition: str | None = None
    hardware: str
    phase: str | None = None
    regime: str
    window: str
    # Only if the nightly's list names one for this gate.
    backend: str | None = None
    # The candidate is one of the card's references, so that its moves are a reference's.
    is_reference: bool = False
    simulated: bool = False

    @property
    def label(self) -> str:
        place = f" on {self.backend}" if self.backend else ""
        return f"{self.op} {self.candidate}{place}, {self.workload}, {self.regime}"


class Setting(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The code, the environment and the machine of a measurement."""

    commit: str | None = None
    # Of the candidate with its local imports.
    source_hash: str | None = None
    # A digest of the card's op.py.
    card: str | None = None
    # The target, and its library's version with a digest of its file.
    reference: str | None = None
    library: str | None = None
    # The same of a candidate that is a reference itself.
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
    # The gate's own, with no regard to history.
    verdict: str | None = None
    passed: bool | None = None
    # What the night confirmed of this series. It is red, unless a reference in the candidate's place is `slower`.
    red: Mark | None = None
    reason: str | None = None
    min_speedup: float | None = None
    speedup: Positive | None = None
    speedup_low: Positive | None = None
    speedup_high: Positive | None = None
    candidate_ms: Positive | None = None
    reference_ms: Positive | None = None
    contended: bool | None = None
    # During the comparison.
    clocks: Clocks | None = None
    # The candidate's windows, host-bound ratio, rates and peak memory.
    reading: Reading | None = None


class Acceptance(msgspec.Struct, frozen=True, kw_only=True, tag="acceptance", tag_field="record"):
    """An intended slowdown. The series is held to its level in the night `run`, and to nothing earlier."""

    schema_version: int = SCHEMA_VERSION
    id: str
    created: str
    key: SeriesKey
    run: str
    reason: str
    size: float | None = None
    commit: str | None = None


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
    # None for a machine, which many series speak of.
    key: SeriesKey | None = None
    since: str | None = None
    size: float | None = None
    shape: Literal["step", "drift"] | None = None
    differences: list[Difference] = []


class Trends(msgspec.Struct, frozen=True, kw_only=True):
    """History, analysed. The findings are those that stand after each series' latest night, red ones first."""

    schema_version: int = SCHEMA_VERSION
    series: list[Series] = []
    findings: list[Finding] = []
    # Whether any series is.
    simulated: bool = False
    notes: list[str] = []
