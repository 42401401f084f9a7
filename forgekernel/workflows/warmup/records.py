"""What `forge warmup` returns. `--json` prints these as they are."""

import msgspec


class CacheLabel(msgspec.Struct, frozen=True):
    """The machine that a cache was made on. For the CPU, `arch`, `cuda` and `triton` are None."""

    device: str
    hardware: str | None
    arch: str | None
    platform: str
    python: str
    torch: str | None
    cuda: str | None
    triton: str | None
    packages: dict[str, str | None]


class CacheContents(msgspec.Struct, frozen=True):
    files: int
    triton_kernels: int
    autotune_results: int
    torch_graphs: int


class Counts(msgspec.Struct, frozen=True):
    # Triton kernels and torch.compile graphs that were in no cache.
    compiled: int
    # Configurations that an autotuner timed.
    autotuned: int


class Failure(msgspec.Struct, frozen=True):
    step: str
    reason: str


class Group(msgspec.Struct, frozen=True):
    """One reference of one operator. A step is a workload or a check, and a phase."""

    op: str
    reference: str
    steps: list[str]
    done: list[str] = []
    failures: list[Failure] = []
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
