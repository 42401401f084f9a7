"""Define the jobs behind `forge warmup`."""

from dataclasses import dataclass, field
from typing import ClassVar

from .cards import CardSpec, DeviceName, Implementation, Workload
from .machine import Machine
from .requests import Request


@dataclass(frozen=True, kw_only=True)
class CacheMachine(Machine):
    # The first GPU's compute capability, and its memory.
    arch: str | None
    memory_bytes: int


@dataclass(frozen=True, kw_only=True)
class CacheMachineRequest(Request[CacheMachine]):
    task: ClassVar[str] = "cache_machine"
    packages: list[str]


@dataclass(frozen=True)
class CacheLabel:
    """The machine that a cache was made on. For the CPU, `arch`, `cuda` and `triton` are None."""

    device: DeviceName
    hardware: str | None
    arch: str | None
    platform: str
    python: str
    torch: str | None
    cuda: str | None
    triton: str | None
    packages: dict[str, str | None]


@dataclass(frozen=True)
class CacheContents:
    files: int
    triton_kernels: int
    autotune_results: int
    torch_graphs: int


@dataclass(frozen=True)
class Loaded:
    made_on: CacheLabel
    contents: CacheContents
    # The environment in which a process uses what was loaded.
    env: dict[str, str]
    notes: list[str]


@dataclass(frozen=True)
class NotLoaded:
    # Why the cache's folder cannot be written.
    unwritable: str


@dataclass(frozen=True, kw_only=True)
class LoadCacheRequest(Request[Loaded | NotLoaded]):
    task: ClassVar[str] = "cache_load"
    file: str
    into: str | None
    write: bool


@dataclass(frozen=True, kw_only=True)
class WarmupGroup:
    """One reference, to be run on each of these shapes in each phase."""

    name: str
    card: CardSpec
    implementation: Implementation
    workloads: list[Workload]
    phases: list[str]


@dataclass(frozen=True, kw_only=True)
class GroupRun:
    """Tells a process of the pool how to run its group."""

    group: WarmupGroup
    device: DeviceName
    threads: int
    seed: int = 0
    # Whether to draw many inputs for each step, to meet every specialisation of a Triton kernel.
    many_draws: bool = True


@dataclass(frozen=True)
class Counts:
    # Triton kernels and torch.compile graphs that were in no cache.
    compiled: int
    # Configurations that an autotuner timed.
    autotuned: int


@dataclass(frozen=True)
class StepFailure:
    step: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class GroupReport:
    """How far a group has come. Its process keeps this up to date, and the pool adds the last three fields."""

    step: str = "import"
    done: list[str] = field(default_factory=list)
    failures: list[StepFailure] = field(default_factory=list)
    compiled: int = 0
    autotuned: int = 0
    graphs: int = 0
    # Whether it is waiting for its turn on the GPU.
    waiting: bool = False
    out_of_memory: bool = False
    finished: bool = False
    time_s: float = 0.0
    # Whether it may have failed only because others ran beside it.
    crowded: bool = False
    after_load: Counts | None = None


@dataclass(frozen=True)
class WarmupResult:
    groups: list[GroupReport]
    # None if no reference ran, and so no file was made.
    made_on: CacheLabel | None = None
    contents: CacheContents | None = None


@dataclass(frozen=True, kw_only=True)
class WarmupRequest(Request[WarmupResult]):
    task: ClassVar[str] = "warmup"
    groups: list[WarmupGroup]
    packages: list[str]
    arch: str | None
    verify: bool
