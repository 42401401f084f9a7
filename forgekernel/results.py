"""What `check`, `gate` and `profile` return. `--json` prints these as they are."""

from typing import Literal

import msgspec

from forgekernel.archive.records import Baseline, Clocks, Reading, Sustained
from forgekernel.ncu import LineResult, Signature

Verdict = Literal["faster", "same", "slower", "inconclusive", "correct", "incorrect", "rejected", "error"]


class TensorError(msgspec.Struct, frozen=True):
    """`measure` is tensor, row or element. An error that is not finite is None."""

    tensor: str
    measure: str
    place: list[int]
    error: float | None
    limit: float


class Check(msgspec.Struct, frozen=True):
    name: str
    phase: str
    errors: list[TensorError]


class WorkloadResult(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    passed: bool
    # None: the trial ended before this workload was through.
    verdict: Verdict | None
    sentence: str
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    window: str | None = None
    pairs: int | None = None
    # In all the windows that were compared, without the checks between blocks.
    sampling_s: float | None = None
    reference: str | None = None
    role: str | None = None
    candidate_ms: float | None = None
    reference_ms: float | None = None
    archived_ms: float | None = None
    # The reference's time now over its archived time, less one.
    drift: float | None = None
    pipelined_speedup: float | None = None
    clocks: Clocks | None = None
    # In that regime: the `candidate`, and the `reference` if it ran.
    sustained: dict[str, Sustained] = {}
    reading: Reading | None = None
    ncu: list[LineResult] = []


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """The outcome of `check` or `gate`. Speed-ups are reference time over candidate time."""

    schema_version: int = 1
    op: str
    candidate: str
    passed: bool
    verdict: Verdict
    reasons: list[str]
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    min_speedup: float | None = None
    phase: str | None = None
    regime: str | None = None
    # Of the candidate and the local files that it imported.
    source_hash: str | None = None
    hardware: str | None = None
    device: str | None = None
    seed: int | None = None
    job: str | None = None
    # Where it ran, and whether a foreign process was on that GPU.
    host: str | None = None
    gpu_uuid: str | None = None
    driver: str | None = None
    contended: bool | None = None
    workloads: list[WorkloadResult]
    notes: list[str] = []
    mismatches: list[TensorError] = []
    traceback: str | None = None
    checks: list[Check] = []

    @property
    def exit_code(self) -> int:
        return 0 if self.passed else {"error": 4, "inconclusive": 5}.get(self.verdict, 1)


class ArchiveEntry(msgspec.Struct, frozen=True):
    """A record, its file, and what keeps it from being this machine's."""

    baseline: Baseline
    path: str
    differences: list[str]


class WorkloadProfile(msgspec.Struct, frozen=True):
    name: str
    reference: str | None
    baseline: Signature | None
    candidate: Signature | None
    differences: list[str]


class Profile(msgspec.Struct, frozen=True):
    op: str
    candidate: str | None
    workloads: list[WorkloadProfile]
    notes: list[str]
    schema_version: int = 1
