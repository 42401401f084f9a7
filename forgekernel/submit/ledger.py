"""Keep the workspace's list of its jobs: one small file for each, written before the job is sent."""

import atexit
import contextlib
import datetime
import functools
import os
import secrets
import shutil
import tempfile
import threading
import time
from pathlib import Path
from typing import IO

import msgspec

from forgekernel import invocation
from forgekernel.util import config_files
from forgekernel.worker.hardware import locks
from forgekernel.worker.protocol import codec
from forgekernel.worker.protocol.jobs import Origin
from forgekernel.workspace import STATE, Workspace

TICKET_VERSION = 1
DAY_S = 86400

# The lock files of the commands that this process runs. Each stays locked until the process exits or dies.
_served: dict[Path, IO[bytes]] = {}
_serving = threading.Lock()


class Command(msgspec.Struct, frozen=True):
    id: str
    arguments: list[str]
    folder: str
    commit: str | None = None


class Ticket(msgspec.Struct, frozen=True, kw_only=True):
    schema_version: int = TICKET_VERSION
    id: str
    created: str
    backend: str
    # The worker's task, or "shell".
    task: str
    stays: bool = False
    # A digest of all that decides what the job measures.
    fingerprint: str
    command: Command | None = None
    # The rest is set when a client hears how the job ended.
    ended: bool = False
    kind: str | None = None
    failure: str | None = None
    origin: Origin | None = None


def top(workspace: Workspace) -> Path:
    """Return the folder for job state. In a read-only workspace it is temporary, and ends with this process."""
    state = workspace.root / STATE
    return state if os.access(state if state.exists() else workspace.root, os.W_OK) else _scratch()


@functools.cache
def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="forge-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


class Ledger:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @functools.cached_property
    def folder(self) -> Path:
        return top(self._workspace) / "jobs"

    def issue(self, backend: str, task: str, fingerprint: str, *, stays: bool = False) -> Ticket:
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (ignore := self.folder.with_name(".gitignore")).exists() or not ignore.stat().st_size:
            ignore.write_text("*\n")
        now, command = datetime.datetime.now(datetime.UTC), None
        if current := invocation.current():
            command = Command(current.id, current.arguments, current.folder, self._workspace.commit())
            self.serve(command)
        ticket = Ticket(
            id=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
            created=now.isoformat(timespec="microseconds"),
            backend=backend,
            task=task,
            stays=stays,
            fingerprint=fingerprint,
            command=command,
        )
        codec.write(self.folder / f"{ticket.id}.json", msgspec.to_builtins(ticket))
        return ticket

    def close(self, job: str, kind: str | None, failure: str | None, origin: Origin | None = None) -> None:
        """Record how a job ended.

        A full disk must not cost the result, so it is ignored: the host has the record too.
        """
        if ticket := self.get(job):
            ticket = msgspec.structs.replace(ticket, ended=True, kind=kind, failure=failure, origin=origin)
            with contextlib.suppress(OSError):
                codec.write(self.folder / f"{job}.json", msgspec.to_builtins(ticket))

    def get(self, job: str) -> Ticket | None:
        if not isinstance(data := codec.read(object, file := self.folder / f"{job}.json"), dict):
            return None
        config_files.check_version(data, TICKET_VERSION, file)
        try:
            return msgspec.convert(data, Ticket)
        except msgspec.ValidationError:
            return None

    def tickets(self) -> list[Ticket]:
        """Oldest first."""
        found = (self.get(file.stem) for file in self.folder.glob("[!.]*.json"))
        return sorted(filter(None, found), key=lambda ticket: ticket.created)

    def serve(self, command: Command) -> bool:
        """Lock the command for this process. Return False if another process is still running it."""
        path = self.folder / f"{command.id}.lock"
        with _serving:
            if path not in _served:
                if not locks.take((file := path.open("ab")).fileno()):
                    file.close()
                    return False
                _served[path] = file
        return True

    def has_client(self, command: Command) -> bool:
        with contextlib.suppress(OSError), (self.folder / f"{command.id}.lock").open("r+b") as file:
            return not locks.take(file.fileno())
        return False

    def age_s(self, ticket: Ticket) -> float:
        return time.time() - datetime.datetime.fromisoformat(ticket.created).timestamp()

    def remove(self, job: str) -> None:
        (self.folder / f"{job}.json").unlink(missing_ok=True)

    def prune(self, age_s: float) -> None:
        for file in list(self.folder.glob("*")):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - file.stat().st_mtime >= age_s:
                    file.unlink()

    def is_due_for_pruning(self, backend: str) -> bool:
        """True once a day."""
        marker = self.folder / f".pruned-{backend.encode().hex()}"
        with contextlib.suppress(FileNotFoundError):
            if time.time() - marker.stat().st_mtime < DAY_S:
                return False
        marker.touch()
        return True
