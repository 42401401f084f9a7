"""Carry out a client's calls on this host. `AgentCalls` describes each of them."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

from .. import BOOT, persistent_server
from ..message_queue import MessageQueue
from ..protocol import codec
from ..protocol.agent import AgentCalls, JobState, Manifest, Piece
from ..protocol.gate import GateRequest, WatchReply
from ..protocol.jobs import Beat, End, ForkServerStatus, JobSpec
from ..protocol.machine import Machine
from ..protocol.requests import CardRequest, ProfileRequest
from ..supervisor import folder as files
from ..supervisor import machine, processes
from .mirror import Mirror

_POLL_S = 0.01
_STOP_S = 10.0
# An installed version of the worker is removed once no connection has used it for this long. No job runs so long.
_WORKER_AGE_S = 14 * 86400


class Agent(AgentCalls):
    def __init__(self, root: Path) -> None:
        self.root = root
        self._mirror = Mirror(root, self._is_over)

    def folder(self, job: str) -> Path:
        return self.root / "jobs" / job

    def _made(self, job: str) -> Path:
        self.folder(job).mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.folder(job)

    def _is_over(self, job: str) -> bool:
        folder = self.folder(job)
        return not folder.exists() or (folder / files.END).exists() or (folder / files.SETTLED).exists()

    def _lives(self, job: str) -> bool:
        try:
            with (self.folder(job) / files.ALIVE).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def describe(self, python: str | None, packages: list[str], env: dict[str, str], cwd: str | None) -> Machine | End:
        try:
            return machine.describe(python or sys.executable, packages, env, cwd)
        except files.Stop as stop:
            return End(stop.kind, str(stop))

    def stage(self, client: str, job: str, manifest: Manifest, alone: bool) -> str | list[str]:
        self._made(job)
        return self._mirror.missing(manifest) or str(self._mirror.lay_out(client, job, manifest, alone))

    def put(self, job: str, pieces: list[Piece]) -> None:
        for piece in pieces:
            self._mirror.put(job, piece.digest, piece.offset, piece.data, piece.last)

    def prepare(self, job: str, spec: JobSpec) -> None:
        Path(spec.cwd).mkdir(parents=True, exist_ok=True)
        codec.write(self._made(job) / files.SPEC, spec)

    def launch(self, job: str, spec: JobSpec) -> None:
        folder = self._made(job)
        # The supervisor inherits the lock, so there is no moment at which a job that has started looks dead.
        with contextlib.suppress(FileExistsError), (folder / files.ALIVE).open("xb") as alive:
            fcntl.flock(alive, fcntl.LOCK_EX)
            self.prepare(job, spec)
            env = os.environ | {processes.MARKER: job, persistent_server.ADDRESS: ""}
            if isinstance(request := spec.request, CardRequest) and not isinstance(request, ProfileRequest):
                env |= persistent_server.start(spec.python or sys.executable, request.device, env | spec.env, spec.cwd)
            with (folder / files.OWN_LOG).open("ab") as log:
                process = subprocess.Popen(
                    [sys.executable, BOOT, "supervisor.main", str(folder)],
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[alive.fileno()],
                    start_new_session=True,
                )
            threading.Thread(target=process.wait, daemon=True).start()

    def look(self, jobs: list[str], wait_s: float = 0, reply: int | None = None) -> dict[str, JobState]:
        deadline = time.monotonic() + wait_s
        while time.monotonic() < deadline and all(map(self._lives, jobs)):
            if reply is not None and MessageQueue(self.folder(jobs[0]), WatchReply, reply).waiting():
                break
            time.sleep(_POLL_S)
        return {job: self._state(job, reply) for job in jobs}

    def _state(self, job: str, reply: int | None) -> JobState:
        folder, alive = self.folder(job), self._lives(job)
        with contextlib.suppress(OSError):
            os.scandir(folder).close()  # This makes NFS forget that a file was not there.
        end, settled = codec.read(End, folder / files.END), codec.read(End, folder / files.SETTLED)
        return JobState(
            alive=alive,
            now=time.time(),
            heartbeat=codec.read(Beat, folder / files.HEARTBEAT),
            end=replace(end or settled, kind=settled.kind, failure=settled.failure) if settled else end,
            settled=settled is not None,
            cancelled=(folder / files.CANCEL).exists(),
            reply=None if reply is None else self._reply(folder, reply),
        )

    def _reply(self, folder: Path, number: int) -> WatchReply | None:
        """Take the job's next reply. The last one is kept, so that it can be sent again if its delivery failed."""
        with contextlib.suppress(OSError):
            self.renew(folder.name)
        if (reply := MessageQueue(folder, WatchReply, number).take()) is not None:
            with contextlib.suppress(OSError):
                codec.write(folder / "taken.json", {str(number): reply})
            return reply
        taken = codec.read(dict[str, object], folder / "taken.json") or {}
        return codec.decode(WatchReply, taken[str(number)]) if str(number) in taken else None

    def post(self, job: str, number: int, request: GateRequest) -> None:
        if not (posted := self.folder(job) / f"posted-{number}").exists():
            MessageQueue(self.folder(job), GateRequest, number).post(request)
            posted.touch()

    def fork_servers(self) -> list[ForkServerStatus]:
        return persistent_server.running()

    def is_full(self) -> bool:
        return files.is_full(self.root)

    def renew(self, job: str) -> None:
        (self.folder(job) / files.LEASE).touch()

    def read(self, job: str, name: str, start: int, size_bytes: int) -> bytes | None:
        try:
            with (self.folder(job) / name).open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) + start) if start < 0 else start)
                return file.read(size_bytes)
        except FileNotFoundError:
            return None

    def logs(self, job: str) -> list[str]:
        return [files.STDOUT, files.STDERR, *sorted(log.name for log in self.folder(job).glob("*.log"))]

    def mark_cancelled(self, jobs: list[str]) -> None:
        for job in jobs:
            with contextlib.suppress(OSError):
                (self._made(job) / files.CANCEL).touch()

    def cancel(self, jobs: list[str]) -> None:
        self.mark_cancelled(jobs)
        deadline = time.monotonic() + _STOP_S
        while any(map(self._lives, jobs)) and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        for job in jobs:
            self.settle(job, End("cancelled", "was cancelled"))

    def settle(self, job: str, end: End) -> None:
        with contextlib.suppress(OSError):
            (self.folder(job) / files.SPEC).unlink(missing_ok=True)
            codec.write(self.folder(job) / files.SETTLED, end)
        processes.end_marked(job)

    def prune(self, age_s: float, also: list[str]) -> None:
        """The heartbeat of a running job keeps its folder from ageing."""
        for folder in list(self.root.glob("jobs/*")):
            with contextlib.suppress(FileNotFoundError):
                old = time.time() - folder.stat().st_mtime >= age_s
                if (old or folder.name in also) and not self._lives(folder.name):
                    shutil.rmtree(folder, ignore_errors=True)
        for worker in list(self.root.glob("workers/*")):
            if time.time() - worker.stat().st_mtime >= max(age_s, _WORKER_AGE_S):
                shutil.rmtree(worker, ignore_errors=True)
        if self.root.is_dir():
            self._mirror.prune(age_s)
