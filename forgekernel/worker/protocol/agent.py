"""Define what a client can ask of the agent on a measuring host. Any call may be repeated after a broken connection."""

from dataclasses import dataclass
from typing import Protocol

from .gate import GateRequest, WatchReply
from .jobs import Beat, End, ForkServerStatus, JobSpec
from .machine import Machine

# By path below the tree: ["file" or "program", digest], or ["link", target].
Manifest = dict[str, list[str]]


@dataclass(frozen=True)
class Piece:
    """A part of the file whose contents have this digest."""

    digest: str
    offset: int
    data: bytes
    last: bool


@dataclass(frozen=True, kw_only=True)
class JobState:
    # The host's `time.time`.
    now: float
    heartbeat: Beat | None
    # Whether its supervisor is running.
    alive: bool = False
    end: End | None = None
    # Whether a client has recorded the end, which overrules the supervisor's record.
    settled: bool = False
    cancelled: bool = False
    reply: WatchReply | None = None
    # The client adds these: why the job waits in Slurm's queue, and its id there.
    queue: str | None = None
    slurm_id: str | None = None


@dataclass(frozen=True)
class AgentReply:
    value: object = None
    # The number, text and path of an `OSError`.
    error: tuple[int | None, str, str] | None = None


class AgentCalls(Protocol):
    def describe(self, python: str | None, packages: list[str], env: dict[str, str], cwd: str | None) -> Machine | End:
        """Describe the host as that interpreter sees it, or say why that failed."""

    def stage(self, client: str, job: str, manifest: Manifest, alone: bool) -> str | list[str]:
        """Lay out the job's copy of the client's files. Returns its folder, or the digests that are missing for it."""

    def put(self, job: str, pieces: list[Piece]) -> None:
        """Store contents that were missing."""

    def launch(self, job: str, spec: JobSpec) -> None:
        """Start the job's supervisor."""

    def look(self, jobs: list[str], wait_s: float = 0, reply: int | None = None) -> dict[str, JobState]:
        """Return each job's state, as soon as one has ended or the first has the reply with that number."""

    def post(self, job: str, number: int, request: GateRequest) -> None:
        """Hand a request to a job that stays."""

    def renew(self, job: str) -> None:
        """Tell a job that stays that its client is still there."""

    def read(self, job: str, name: str, start: int, size_bytes: int) -> bytes | None:
        """Read a file of the job. A negative start counts from the end. None if there is no such file."""

    def logs(self, job: str) -> list[str]:
        """List the names of the job's logs."""

    def fork_servers(self) -> list[ForkServerStatus]:
        """List the user's fork servers that stay between jobs."""

    def is_full(self) -> bool:
        """Say whether the disk of the jobs' folders is full."""

    def cancel(self, jobs: list[str]) -> None:
        """Cancel the jobs, and return once their processes have ended."""

    def settle(self, job: str, end: End) -> None:
        """Record an end that the supervisor could not, and end whatever is left of the job on this host."""

    def prune(self, age_s: float, also: list[str]) -> None:
        """Remove the folders of these jobs, and those in which nothing has happened for `age_s`."""
