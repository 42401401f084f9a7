"""Define what `forge warmup` returns. `--json` prints these records as they are."""

import msgspec

from forgekernel.worker.protocol.caches import CacheContents, CacheLabel, Counts, StepFailure


class Group(msgspec.Struct, frozen=True):
    """One reference of one operator. A step is a workload or a check, and a phase."""

    op: str
    reference: str
    steps: list[str]
    done: list[str] = []
    failures: list[StepFailure] = []
    time_s: float | None = None
    cold: Counts | None = None
    # None if it was not counted: nothing was compiled cold, verifying was off, or it did not finish.
    after_load: Counts | None = None


class Skipped(msgspec.Struct, frozen=True):
    op: str
    reference: str
    reason: str
    remedy: str | None


class Warmup(msgspec.Struct, frozen=True, kw_only=True):
    schema_version: int = 1
    dry_run: bool = False
    file: str
    device: str
    # Whether every step of every group ran.
    complete: bool
    groups: list[Group]
    unavailable: list[Skipped]
    made_on: CacheLabel | None = None
    contents: CacheContents | None = None
    size_bytes: int | None = None
    time_s: float | None = None


class LoadedCache(msgspec.Struct, frozen=True, kw_only=True):
    schema_version: int = 1
    dry_run: bool = False
    file: str
    made_on: CacheLabel
    contents: CacheContents
    # The environment in which a script uses what was loaded.
    env: dict[str, str]
    notes: list[str]
