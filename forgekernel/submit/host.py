"""Define what differs between the kinds of backend: how the agent is reached, and how a job starts or is found dead."""

import abc
import os
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from forgekernel.errors import JobFailed, UsageError
from forgekernel.submit.interface import Job
from forgekernel.worker.protocol.agent import AgentCalls, JobState
from forgekernel.worker.protocol.jobs import End, JobSpec
from forgekernel.worker.protocol.machine import Machine
from forgekernel.worker.supervisor.redaction import Redactor
from forgekernel.workspace import BackendConfig, Workspace

# A supervisor writes a heartbeat every second. If it is silent for this long, it or its disk is frozen.
SILENCE_S = 180.0
_CHUNK_BYTES = 1 << 22


class Disconnected(JobFailed):
    """The host cannot be reached, so its jobs can be neither followed nor cancelled."""

    def __init__(self, message: str) -> None:
        super().__init__(message, retryable=False, kind="unreachable")


class Host(abc.ABC):
    # The keys of forge.toml that mean something for this kind, beside those that every kind has.
    keys: ClassVar[tuple[str, ...]] = ()
    queues: ClassVar[bool] = False

    def __init__(self, name: str, config: BackendConfig, workspace: Workspace) -> None:
        self.name, self.config, self.workspace = name, config, workspace
        self.env = self._named_variables()
        self.redactor = Redactor(self.env)
        self._beats: dict[str, tuple[float, float]] = {}

    def _named_variables(self) -> dict[str, str]:
        named = self.config.env
        for name in named:
            if not re.fullmatch(r"[^=\0]+", name) or (isinstance(named, dict) and "\0" in named[name]):
                raise self.misconfigured(
                    f"`env` cannot have {name.partition('=')[0]!r} as it is given. List names, whose values are this "
                    "shell's, or give a table of names and values."
                )
        return dict(named) if isinstance(named, dict) else {key: os.environ[key] for key in named if key in os.environ}

    def require_own_keys(self) -> None:
        blank, known = BackendConfig(self.config.kind), ("kind", "python", "env", "cache", *self.keys)
        for key in self.config.__struct_fields__:
            value = getattr(self.config, key)
            if key not in known and value != getattr(blank, key):
                raise self.misconfigured(f"`{key}` has no meaning for the kind {self.config.kind}. Leave it out.")
            if any("\0" in str(each) for each in (value if isinstance(value, list) else [value])):
                raise self.misconfigured(f"`{key}` holds a NUL. Remove it.")

    def misconfigured(self, sentence: str) -> UsageError:
        return UsageError(f"The backend {self.name} in forge.toml: {sentence}")

    @property
    @abc.abstractmethod
    def agent(self) -> AgentCalls:
        """The host's agent. An `OSError` on the host is raised here as an `OSError` too."""

    @abc.abstractmethod
    def ships(self, job: Job) -> bool:
        """Whether the job runs on a copy of the client's files."""

    @property
    def sees_workspace(self) -> bool:
        return True

    @property
    def python(self) -> str | None:
        """The Python that measures, if it is not the one that runs the supervisor."""
        return None

    def validate(self) -> None:
        """Check the parts of the configuration that `describe` does not exercise."""
        self.require_own_keys()

    def describe(self, packages: Sequence[str]) -> Machine | End | None:
        """Return the machine, or the failure to describe it. Return None if describing it needs a job."""
        cwd = str(self.workspace.root) if self.sees_workspace else None
        return self.agent.describe(self.python, list(packages), self.env, cwd)

    def remember(self, machine: Machine | None) -> None:
        """Take note of what a job found its machine to be. None means that a job has changed it."""
        return None

    def launch(self, specs: dict[str, JobSpec]) -> None:
        for job, spec in specs.items():
            self.agent.launch(job, spec)

    def look(self, jobs: Sequence[str], wait_s: float = 0, reply: int | None = None) -> dict[str, JobState]:
        """Return each job's state, and change nothing. A job that has died gets an `unrecorded` end."""
        states = self.agent.look(list(jobs), wait_s, reply)
        return {job: replace(state, end=self._end_of(job, state)) for job, state in states.items()}

    def _end_of(self, job: str, state: JobState) -> End | None:
        if state.alive and not self.is_silent(job, state):
            return None  # Even one that has written its end still holds its GPU.
        return state.end or self.lost(state)

    def lost(self, state: JobState) -> End:
        if state.cancelled:
            return End("cancelled", "was cancelled", unrecorded=True)
        if self.agent.is_full():
            return End("disk_full", "ran out of space", unrecorded=True)
        return End("lost", "was lost: its supervisor died or fell silent", unrecorded=True)

    def is_silent(self, job: str, state: JobState) -> bool:
        """Whether the job's heartbeat has stopped. Only this machine's clock is used, since the host's may differ."""
        at, now = state.heartbeat.at if state.heartbeat else 0.0, time.monotonic()
        if job not in self._beats or self._beats[job][0] != at:
            self._beats[job] = at, now
        return now - self._beats[job][1] > SILENCE_S

    def settle(self, job: str, end: End) -> None:
        self.agent.settle(job, End(end.kind, end.failure))

    def cancel(self, jobs: Sequence[str]) -> None:
        self.agent.cancel(list(jobs))

    def read(self, job: str, name: str, start: int = 0, size_bytes: int = 1 << 62) -> bytes | None:
        """Read a job's file. A negative `start` counts from the end, and works only for reads of a few megabytes."""
        data = bytearray()
        while True:
            wanted = min(size_bytes - len(data), _CHUNK_BYTES)
            if (chunk := self.agent.read(job, name, start + len(data), wanted)) is None:
                return None
            data += chunk
            if len(chunk) < _CHUNK_BYTES:
                return bytes(data)
