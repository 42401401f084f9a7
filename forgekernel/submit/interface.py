"""Define what every backend does, and the jobs and outcomes that it deals in."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from forgekernel.worker.protocol.gate import GateRequest, WatchReply
from forgekernel.worker.protocol.jobs import FailureKind, Origin
from forgekernel.worker.protocol.machine import Machine
from forgekernel.worker.protocol.requests import Request
from forgekernel.worker.supervisor.redaction import Redactor

# The task of a job that runs a user's command.
SHELL = "shell"
# A callback that receives the job's current stage.
Progress = Callable[[str], None]


@dataclass(frozen=True)
class WorkerJob:
    """A request for `forgekernel.worker`."""

    request: Request[object]
    timeout_s: float
    # Files that the job leaves in its folder, by name, and where on the client each goes if the job ends well.
    collect: Mapping[str, Path] = field(default_factory=dict)


@dataclass(frozen=True)
class ShellJob:
    """A user's shell command, run in the workspace.

    Several, by name, run in turn on one GPU until one fails. The timeout is for each.
    """

    command: str | Mapping[str, str]
    timeout_s: float


Job = WorkerJob | ShellJob


@dataclass(frozen=True)
class Outcome:
    job_id: str
    # How the job failed, worded to follow "the job". A failed job's output must not be read as a timing.
    failure: str | None
    # False when a retry would only hit the same limit, or the backend has already used its retries.
    retryable: bool
    stdout: bytes
    stderr_tail: str
    # A `Failure`, or the result that the job's request names. None for a shell job.
    result: object
    kind: FailureKind | None = None
    # None if it never started.
    origin: Origin | None = None
    # How often it was sent. A job that is lost is sent again.
    attempts: int = 1
    # The request's seed. A collected job has the seed that it was first sent with.
    seed: int | None = None
    # How long it ran, without the time in a queue or waiting for a GPU.
    seconds: float = 0.0
    # The outcome of each named shell command that started.
    parts: Mapping[str, "Outcome"] = field(default_factory=dict)


class Conversation(Protocol):
    """A long-lived job that answers each request that its client sends."""

    job_id: str
    # Known by the time of the first reply.
    origin: Origin | None

    def send(self, request: GateRequest) -> None:
        """Send a request. The job sees the client's files as they are now."""

    def receive(self, wait_s: float) -> WatchReply | Outcome | None:
        """Return the job's next reply, or its outcome if it has ended, or None if neither came in time."""


class Backend(Protocol):
    name: str
    # Whether jobs wait in a scheduler's queue, so that it pays to send many at once.
    queues: bool
    # Hides the values of the backend's `env`.
    redactor: Redactor

    def validate(self) -> None:
        """Raise if a job could not be started. It takes no GPU and queues nothing."""

    def known_machine(self, packages: Sequence[str]) -> Machine | None:
        """The answer to a probe, if it can be had without queueing a job."""

    def run(self, job: Job, progress: Progress) -> Outcome:
        """Run the job to its end. None of its processes outlives the call, even if it is interrupted."""

    def run_all(
        self, jobs: Sequence[Job], progress: Progress, finished: Callable[[int, Outcome], None] | None = None
    ) -> list[Outcome]:
        """Run independent jobs: as one array on Slurm, and elsewhere as many at once as there are GPUs.

        `finished` is given each job's place in `jobs` and its outcome, as soon as it has one.
        """

    def converse(self, job: WorkerJob, progress: Progress) -> AbstractContextManager[Conversation]:
        """Start a job that lasts until the context is left. It applies its timeout to each request itself."""
