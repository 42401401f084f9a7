"""Define the files of a job's folder, which are all that a supervisor and a client share."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from .machine import Machine
from .tasks import AnyRequest

FailureKind = Literal[
    "failed",
    "crashed",
    "timeout",
    "too_much_output",
    "cancelled",
    "lost",
    "preempted",
    "node_failed",
    "time_limit",
    "out_of_memory",
    "disk_full",
    "unreachable",
    "other_machine",
    "misconfigured",
]


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    """Tells a supervisor what to run: a request for the coordinator, or else shell commands by name."""

    schema_version: ClassVar[int] = 1
    request: AnyRequest | None
    commands: dict[str, str]
    cwd: str
    # The interpreter that measures. None: the supervisor's.
    python: str | None
    env: dict[str, str]
    takes_gpu: bool
    # The machine as the client believes it to be, and whether to compare that with the real one first.
    machine: Machine | None
    verify: bool
    # What the user asked for, and when the supervisor ends a command.
    timeout_s: float
    limit_s: float | None
    # Only for a job that stays: it ends when its client has been silent for this long.
    lease_s: float | None
    max_output_bytes: int


@dataclass(frozen=True)
class Origin:
    """Where a job really ran."""

    host: str
    gpu_uuid: str | None
    driver: str | None
    # The most processes of others that were seen on the GPU at once.
    foreign_processes: int = 0
    # Whether NVML could not list the GPU's processes, so that there may have been more.
    processes_unknown: bool = False


@dataclass(frozen=True, kw_only=True)
class Beat:
    schema_version: ClassVar[int] = 1
    # By the host's `time.time`.
    at: float
    progress_at: float
    stage: str
    # Whether it has yet to get its GPU, and whether its processes are using CPU time.
    waiting: bool
    computing: bool
    origin: Origin | None = None
    cwd: str = ""


@dataclass(frozen=True)
class CommandRecord:
    """How long a command ran, and where its output starts and ends in the job's two logs."""

    seconds: float = 0.0
    stdout: tuple[int, int] = (0, 0)
    stderr: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class End:
    """How a job ended. `failure` is worded to follow "the job", and is None, like `kind`, after a success."""

    schema_version: ClassVar[int] = 1
    kind: FailureKind | None
    failure: str | None
    # By the name of the command. The coordinator's is empty.
    steps: dict[str, CommandRecord] = field(default_factory=dict)
    seed: int | None = None
    # As the supervisor found it, if it looked.
    machine: Machine | None = None
    origin: Origin | None = None
    # Whether the client has concluded this, and has yet to write it down on the host.
    unrecorded: bool = False


@dataclass(frozen=True)
class Queued:
    schema_version: ClassVar[int] = 1
    slurm_id: str


@dataclass(frozen=True)
class JobContext:
    """What a job tells the persistent fork server, so that its processes are as if it had started them itself."""

    python: str
    cwd: str
    shared_env: dict[str, str]
    own_env: dict[str, str]


@dataclass(frozen=True)
class ForkServerStatus:
    pid: int
    python: str
    device: str
    # It ends when no job has asked for it for this long.
    keep_s: float
