"""Run one job as its spec says, and record how it ended."""

import contextlib
import json
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

from .. import BOOT, atomic_write, persistent_server
from ..hardware import locks
from ..protocol import codec, tasks, version_1
from ..protocol.caches import WarmupRequest
from ..protocol.findings import JobFailure
from ..protocol.jobs import CommandRecord, End, FailureKind, JobSpec, Origin
from ..protocol.machine import Machine
from ..protocol.requests import CardRequest, Failure
from . import folder as files
from . import gpus, logs, machine, processes, step
from .folder import Stop
from .heartbeat import Heartbeat
from .redaction import Redactor

# Disk space reserved at the start, so that a full disk can still be reported.
_RESERVE_BYTES = 1 << 15


def main(name: str) -> None:
    """Fork the supervisor. The parent only waits, and ends any processes that a killed supervisor leaves behind."""
    processes.adopt_orphans()
    if not (supervisor := os.fork()):
        processes.adopt_orphans()
        _Job(Path(name)).supervise()
        return

    def forward(number: int, _: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(supervisor, number)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, forward)
    _, status = os.waitpid(supervisor, 0)
    processes.end_descendants()
    sys.exit(1 if status else 0)


class _Job:
    def __init__(self, folder: Path) -> None:
        data = json.loads((folder / files.SPEC).read_bytes())
        (folder / files.SPEC).unlink()
        self._spec = spec = codec.decode(JobSpec, data | {"request": version_1.upgrade_request(data["request"])})
        os.environ.update(spec.env | {processes.MARKER: folder.name})
        sys.path[:0] = filter(None, spec.env.get("PYTHONPATH", "").split(os.pathsep))
        self._folder, self._python = folder, spec.python or sys.executable
        self._heartbeat = Heartbeat(folder, spec.cwd, spec.lease_s)
        self._commands: dict[str, CommandRecord] = {}
        # The machine, if this job has looked at it.
        self._found: Machine | None = None

    def supervise(self) -> None:
        reserve, request = self._folder / ".end", self._spec.request
        end = self._end_of_running(reserve)
        self._tidy()
        seed = request.seed if isinstance(request, CardRequest) else None
        end = replace(end, steps=self._commands, seed=seed, machine=self._found, origin=self._heartbeat.origin)
        with (
            atomic_write.replacing(self._folder / files.END, reserve),
            os.fdopen(os.open(reserve, os.O_WRONLY | os.O_CREAT), "wb") as file,
        ):
            file.write(codec.dumps(end))
            file.truncate()

    def _end_of_running(self, reserve: Path) -> End:
        try:
            try:
                reserve.write_bytes(b" " * _RESERVE_BYTES)
                self._run()
            finally:
                # A scheduler signals every process at once, so a child's death may be the first sign of a cancellation.
                self._heartbeat.check()
        except Stop as stop:
            return End(stop.kind, str(stop))
        except JobFailure as failure:
            return End("misconfigured", f"could not start. {failure}")
        except OSError as error:
            kind: FailureKind = "disk_full" if error.errno in files.NO_SPACE else "lost"
            return End(kind, f"could not write in {self._folder}: {error.strerror}")
        return End(None, None)

    def _machine(self) -> Machine:
        spec, expected = self._spec, self._spec.machine
        if expected and not spec.verify:
            return expected
        self._found = machine.describe(self._python, list(expected.packages) if expected else [], {}, spec.cwd)
        if expected:
            machine.require_same(expected, self._found, spec.takes_gpu)
        return self._found

    def _run(self) -> None:
        spec, heartbeat = self._spec, self._heartbeat
        heartbeat.tick()
        persistent_server.keep_s(os.environ)  # The agent leaves it to the job to report a mistyped value.
        here, stays = self._machine(), spec.lease_s is not None
        uuids = here.interchangeable_gpus if spec.takes_gpu else []
        if uuids and _has_several_processes(spec.request):
            if fault := here.sharing_fault:
                codec.write(self._folder / files.RESULT, Failure(fault, retryable=False, refused=True))
                return
            uuids = here.shareable_gpus
        with contextlib.nullcontext(gpus.least_used(uuids)) if stays else gpus.taken(uuids, heartbeat) as gpu:
            # With one GPU there is nothing to choose, and a MIG slice would not answer to its parent's UUID.
            if gpu.uuid and len(here.gpus) > 1:
                os.environ["CUDA_VISIBLE_DEVICES"] = gpu.uuid
            if gpu.uuid and not stays:
                os.environ[locks.INHERITED] = gpu.uuid
            origin = Origin(here.host, gpu.uuid, here.driver if gpu.uuid else None)
            heartbeat.origin, heartbeat.waiting = origin, False
            step.report_on_gpu(heartbeat, gpu, spec)
            try:
                if spec.request is None:
                    self._run_commands(gpu)
                else:
                    self._run_coordinator(replace(spec.request, gpu_uuid=gpu.uuid or spec.request.gpu_uuid), gpu)
            finally:
                heartbeat.origin = replace(heartbeat.origin, foreign_processes=gpu.foreign)

    def _run_command(self, name: str, command: list[str], gpu: gpus.Gpu) -> int:
        self._heartbeat.enter(name or "running")
        return step.run(command, self._spec, self._heartbeat, gpu, self._commands, name)

    def _run_commands(self, gpu: gpus.Gpu) -> None:
        for name, command in self._spec.commands.items():
            if status := self._run_command(name, ["/bin/sh", "-c", command], gpu):
                _require_space(self._folder, self._spec.cwd)
                raise Stop("failed", _how_it_ended(status))

    def _run_coordinator(self, request: tasks.AnyRequest, gpu: gpus.Gpu) -> None:
        codec.write(self._folder / files.REQUEST, request)
        status = self._run_command("", [self._python, BOOT, "coordinator.main", str(self._folder)], gpu)
        data = None if status else codec.read(object, self._folder / files.RESULT)
        if data is None or tasks.ended_early(tasks.decode_result(request.task, data)):
            _require_space(self._folder, self._spec.cwd)
        if data is None:
            # No kernel runs in the coordinator, so a signal to it came from outside.
            raise Stop("lost" if status < 0 else "crashed", _how_it_ended(status))
        if redactor := Redactor(self._spec.env):
            codec.write(self._folder / files.RESULT, redactor.hide_in_prose(data))

    def _tidy(self) -> None:
        for name in (files.TENSOR_CHANNEL, files.REQUEST):
            (self._folder / name).unlink(missing_ok=True)
        redactor = Redactor(self._spec.env)
        for log in self._folder.glob("*.log"):
            with contextlib.suppress(OSError):
                logs.keep_end(log)
                if redactor:
                    log.write_bytes(redactor.hide(log.read_bytes()))


def _has_several_processes(request: tasks.AnyRequest | None) -> bool:
    """A bench script may have only one on the GPU, and `doctor` keeps to one where it must."""
    return isinstance(request, CardRequest) or (isinstance(request, WarmupRequest) and len(request.groups) > 1)


def _how_it_ended(status: int) -> str:
    return f"exited with status {status}" if status >= 0 else f"was killed ({signal.strsignal(-status)})"


def _require_space(*folders: Path | str) -> None:
    """Report a full disk as the cause, because a failure on a full disk does not show that the kernel is wrong."""
    for folder in (*folders, os.environ.get("TMPDIR", "/tmp")):
        if files.is_full(folder):
            raise Stop("disk_full", f"ran out of space in {folder}")
