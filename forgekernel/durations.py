"""Record how long the workspace's jobs took, start-up included, and estimate how long another will take."""

import contextlib
import hashlib
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from forgekernel.errors import UsageError
from forgekernel.workspace import STATE, Workspace

DURATION_VERSION = 1
_FILE = "durations.jsonl"
_RECENT = 5
_READ_BYTES = 1 << 20


class Work(msgspec.Struct, frozen=True):
    """`kind` is check, gate, measure, profile, or for a bench script a digest of its command."""

    op: str
    backend: str
    kind: str
    workloads: list[str] = []


class Duration(msgspec.Struct, frozen=True):
    work: Work
    seconds: float
    schema_version: int = DURATION_VERSION


class Estimate(NamedTuple):
    low_s: float
    likely_s: float
    high_s: float

    def times(self, least: int, most: int | None = None) -> "Estimate":
        return Estimate(least * self.low_s, least * self.likely_s, (most or least) * self.high_s)


def script_kind(command: str) -> str:
    """Identify a bench command by its digest, because the command itself may hold a secret."""
    return "script " + hashlib.sha256(command.encode()).hexdigest()[:12]


def record(workspace: Workspace, work: Work, seconds: float) -> None:
    """Append a duration. A failure to write is ignored, so that it cannot cost the job's result."""
    with contextlib.suppress(OSError, UsageError), (workspace.state_folder() / _FILE).open("ab") as file:
        file.write(msgspec.json.encode(Duration(work, round(seconds, 2))) + b"\n")


def read(workspace: Workspace) -> list[Duration]:
    """Return the most recent durations, oldest first. A truncated line is skipped."""
    lines, durations = [], []
    with contextlib.suppress(OSError), (workspace.root / STATE / _FILE).open("rb") as file:
        file.seek(max(0, file.seek(0, 2) - _READ_BYTES))
        lines = file.readlines()
    for line in lines:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            durations.append(msgspec.json.decode(line, type=Duration))
    return [each for each in durations if each.schema_version == DURATION_VERSION]


def estimate(durations: Sequence[Duration], work: Work) -> Estimate | None:
    """Estimate from the last runs of the same work or, if there are none, from runs on other workloads."""
    alike = [each for each in durations if msgspec.structs.replace(each.work, workloads=work.workloads) == work]
    if same := [each.seconds for each in alike if set(each.work.workloads) == set(work.workloads)][-_RECENT:]:
        return Estimate(min(same), statistics.median(same), max(same))
    # A run's time may be all start-up, or all proportional to its number of workloads. These cases are the bounds.
    bounds = [
        seconds
        for each in alike[-_RECENT:]
        for seconds in (each.seconds, each.seconds * len(work.workloads) / max(1, len(each.work.workloads)))
    ]
    return Estimate(min(bounds), statistics.fmean(bounds), max(bounds)) if bounds else None


def total(estimates: Iterable[Estimate]) -> Estimate:
    return Estimate(*map(sum, zip(*estimates, strict=True)))
