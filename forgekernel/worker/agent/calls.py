"""What a client can ask of a host. Arguments and answers are JSON, with bytes in base64."""

import base64
import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

from .. import BOOT
from ..protocol.findings import Json
from ..protocol.messages import TO_CLIENT, TO_JOB, Letters
from ..supervisor import folder as files
from ..supervisor import machine, processes
from .mirror import Manifest, Mirror

_POLL_S = 0.01
_STOP_S = 10.0
# No job runs for this long after the last connection that used its version of the worker.
_WORKER_AGE_S = 14 * 86400


class Agent:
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

    def describe(self, python: str | None, packages: list[str], env: dict[str, str], cwd: str | None) -> Json:
        try:
            return {"machine": machine.describe(python or sys.executable, packages, env, cwd)}
        except files.Stop as stop:
            return files.ending(stop.kind, str(stop))

    def stage(self, client: str, job: str, manifest: Manifest, alone: bool) -> Json:
        """The job's `tree`, or the digests that are `missing` for it."""
        self._made(job)
        if missing := self._mirror.missing(manifest):
            return {"missing": missing}
        return {"tree": str(self._mirror.lay_out(client, job, manifest, alone))}

    def put(self, job: str, pieces: list[Json]) -> None:
        for piece in pieces:
            self._mirror.put(job, piece["digest"], piece["offset"], base64.b64decode(piece["data"]), piece["last"])

    def prepare(self, job: str, spec: Json) -> None:
        Path(spec["cwd"]).mkdir(parents=True, exist_ok=True)
        files.write(self._made(job) / files.SPEC, spec)

    def launch(self, job: str, spec: Json) -> None:
        folder = self._made(job)
        # The supervisor inherits the lock, so there is no moment at which a job that has started looks dead.
        with contextlib.suppress(FileExistsError), (folder / files.ALIVE).open("xb") as alive:
            fcntl.flock(alive, fcntl.LOCK_EX)
            self.prepare(job, spec)
            with (folder / files.OWN_LOG).open("ab") as log:
                process = subprocess.Popen(
                    [sys.executable, BOOT, "supervisor.main", str(folder)],
                    env=os.environ | {processes.MARKER: job},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[alive.fileno()],
                    start_new_session=True,
                )
            threading.Thread(target=process.wait, daemon=True).start()

    def look(self, jobs: list[str], wait_s: float = 0, letter: int | None = None) -> dict[str, Json]:
        """Each job's state, as soon as one has ended or has that letter for the client."""
        deadline = time.monotonic() + wait_s
        while time.monotonic() < deadline and all(map(self._lives, jobs)):
            if letter is not None and Letters(self.folder(jobs[0]), TO_CLIENT, letter).waiting():
                break
            time.sleep(_POLL_S)
        return {job: self._state(job, letter) for job in jobs}

    def _state(self, job: str, letter: int | None) -> Json:
        folder, alive = self.folder(job), self._lives(job)
        with contextlib.suppress(OSError):
            os.scandir(folder).close()  # makes NFS forget that a file was not there
        end, settled = files.read(folder / files.END), files.read(folder / files.SETTLED)
        return {
            "alive": alive,
            "now": time.time(),
            "heartbeat": files.read(folder / files.HEARTBEAT),
            "end": (end or {}) | settled if settled else end,
            "settled": settled is not None,
            "cancelled": (folder / files.CANCEL).exists(),
            "letter": None if letter is None else self._letter(folder, letter),
        }

    def _letter(self, folder: Path, number: int) -> Json | None:
        """The last one is kept, in case its delivery broke off."""
        with contextlib.suppress(OSError):
            self.renew(folder.name)
        if (message := Letters(folder, TO_CLIENT, number).take()) is not None:
            with contextlib.suppress(OSError):
                files.write(folder / "taken.json", {str(number): message})
            return message
        return (files.read(folder / "taken.json") or {}).get(str(number))

    def post(self, job: str, number: int, message: Json) -> None:
        if not (posted := self.folder(job) / f"posted-{number}").exists():
            Letters(self.folder(job), TO_JOB, number).post(message)
            posted.touch()

    def is_full(self) -> bool:
        return files.is_full(self.root)

    def renew(self, job: str) -> None:
        (self.folder(job) / files.LEASE).touch()

    def read(self, job: str, name: str, start: int, size_bytes: int) -> str | None:
        """A negative start counts from the end. None if there is no such file."""
        try:
            with (self.folder(job) / name).open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) + start) if start < 0 else start)
                return base64.b64encode(file.read(size_bytes)).decode()
        except FileNotFoundError:
            return None

    def logs(self, job: str) -> list[str]:
        return [files.STDOUT, files.STDERR, *sorted(log.name for log in self.folder(job).glob("*.log"))]

    def mark_cancelled(self, jobs: list[str]) -> None:
        for job in jobs:
            with contextlib.suppress(OSError):
                (self._made(job) / files.CANCEL).touch()

    def cancel(self, jobs: list[str]) -> None:
        """Returns once their processes have ended."""
        self.mark_cancelled(jobs)
        deadline = time.monotonic() + _STOP_S
        while any(map(self._lives, jobs)) and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        for job in jobs:
            self.settle(job, files.ending("cancelled", "was cancelled"))

    def settle(self, job: str, end: Json) -> None:
        """Record an end that the supervisor could not, and end whatever is left of the job on this host."""
        with contextlib.suppress(OSError):
            (self.folder(job) / files.SPEC).unlink(missing_ok=True)
            files.write(self.folder(job) / files.SETTLED, end)
        processes.end_marked(job)

    def prune(self, age_s: float, also: list[str]) -> None:
        """Remove the folders in which nothing has happened for `age_s`. A heartbeat keeps a folder young."""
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
