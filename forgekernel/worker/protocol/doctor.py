"""Define the jobs behind `forge doctor`."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from .cards import CardSpec, DeviceName, Implementation, Workload
from .requests import Request


@dataclass(frozen=True)
class Process:
    pid: int
    memory_bytes: int | None


@dataclass(frozen=True, kw_only=True)
class Inventory:
    host: str
    gpu: str | None
    driver: str | None
    # None if NVML cannot tell, which is not the same as an idle GPU.
    other_processes: list[Process] | None
    executable: str
    python: str
    architecture: str
    glibc: str | None
    torch: str | None
    cuda: str | None
    triton: str | None
    uv: str | None
    nvcc: str | None
    versions: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class ReferenceProbe:
    """Run one step of a reference, on the smallest of these workloads."""

    card: CardSpec
    implementation: Implementation
    workloads: list[Workload]
    device: DeviceName
    phase: str


@dataclass(frozen=True)
class Attempt:
    """How far a process got that tried a reference, an import, or torch alone."""

    # The last one that it began.
    stage: Literal["torch", "gpu", "card", "import", "step", "done"]
    # None if it was stopped at the time limit.
    exit_code: int | None
    log: str = ""
    error: str | None = None
    missing_module: str | None = None
    out_of_memory: bool = False
    workload: str | None = None
    # What torch says of itself and of the GPU.
    rocm: str | None = None
    cxx11_abi: bool | None = None
    gpu: str | None = None
    capability: str | None = None


@dataclass(frozen=True)
class NcuAttempt:
    path: str
    version: str | None
    # Whether there was a GPU to try it on.
    tried: bool
    exit_code: int | None = None
    log: str = ""
    report: str = ""


@dataclass(frozen=True)
class DiagnoseResult:
    machine: Inventory
    # None if ncu is not installed.
    ncu: NcuAttempt | None
    torch: Attempt
    attempts: list[Attempt]
    imports: dict[str, Attempt] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class DiagnoseRequest(Request[DiagnoseResult]):
    task: ClassVar[str] = "diagnose"
    modules: list[str]
    distributions: list[str]
    metrics: list[str]
    orders: list[ReferenceProbe]
    limit_s: float
    # Those of `modules` to import if they are installed.
    imports: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class LocateResult:
    # For each URL: whether it exists, or None if its server did not say.
    published: dict[str, bool | None]


@dataclass(frozen=True, kw_only=True)
class LocateRequest(Request[LocateResult]):
    task: ClassVar[str] = "locate"
    urls: list[str]


@dataclass(frozen=True)
class InstallStep:
    name: str
    command: list[str]


@dataclass(frozen=True)
class InstallOutcome:
    # None if it was stopped at the time limit.
    exit_code: int | None
    log: str


@dataclass(frozen=True)
class InstallResult:
    outcomes: list[InstallOutcome]
    torch_changed: bool


@dataclass(frozen=True, kw_only=True)
class InstallRequest(Request[InstallResult]):
    task: ClassVar[str] = "install"
    steps: list[InstallStep]
    limit_s: float
