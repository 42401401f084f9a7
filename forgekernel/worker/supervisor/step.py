"""Run one command of a job, under its limits."""

import contextlib
import math
import os
import select
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

from ..protocol.jobs import CommandRecord, JobSpec
from ..protocol.requests import CardRequest
from . import folder as files
from . import logs, machine, processes
from .folder import Stop
from .gpus import Gpu
from .heartbeat import Heartbeat
from .redaction import Redactor

_POLL_S = 0.1
_SURVEY_S = 2.0
# A job that uses this many clock ticks of CPU time between surveys is computing. Polling alone uses fewer.
_BUSY_TICKS = 20


class _Stream:
    """Copies output through the supervisor, so that a full disk raises an error and never truncates a printed time."""

    def __init__(self, file: Path, redactor: Redactor) -> None:
        self.source, self.sink = os.pipe()
        self._path = file
        self._file, self._redactor, self._held = file.open("ab", buffering=0), redactor, b""
        self._start = self._file.tell()
        self.size_bytes = 0

    def copy(self) -> bool:
        """Copy the next chunk. Return False at the end of the stream."""
        data = os.read(self.source, 1 << 16)
        self.size_bytes += len(data)
        ready, self._held = self._redactor.hide_so_far(self._held + data)
        self._write(ready)
        return bool(data)

    def _write(self, data: bytes) -> None:
        while data:
            data = data[self._file.write(data) :]

    def close(self, *, whole: bool) -> tuple[int, int]:
        """Keep all of the stream or only its end, and return where in the file it starts and ends."""
        with self._file:
            while select.select([self.source], [], [], 0)[0] and self.copy():
                pass
            os.close(self.source)
            self._write(self._redactor.hide(self._held))
            return self._start, self._file.tell() if whole else logs.keep_end(self._path, self._start)


def run(
    command: list[str], spec: JobSpec, heartbeat: Heartbeat, gpu: Gpu, records: dict[str, CommandRecord], name: str
) -> int:
    """Return the command's exit status. However it ends, it is entered in `records` under `name`."""
    records[name] = CommandRecord()
    out, err = (_Stream(heartbeat.folder / log, Redactor(spec.env)) for log in (files.STDOUT, files.STDERR))
    try:
        process = subprocess.Popen(
            command, cwd=spec.cwd, stdin=subprocess.DEVNULL, stdout=out.sink, stderr=err.sink, start_new_session=True
        )
    except OSError as error:
        raise machine.cannot_start(command[0], error) from None
    os.close(out.sink)
    os.close(err.sink)
    start, status = time.monotonic(), None
    try:
        status = _attend(process, [out, err], spec, heartbeat, gpu)
        return status
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        processes.end_descendants()
        if fork_server := files.fork_server_of(heartbeat.folder):
            processes.end_tree(fork_server)
        # A timing is read only from the standard output of a command that has succeeded.
        records[name] = CommandRecord(time.monotonic() - start, out.close(whole=status == 0), err.close(whole=False))


def report_on_gpu(heartbeat: Heartbeat, gpu: Gpu, spec: JobSpec) -> None:
    """Keep the job's origin up to date, because a job that stays gives its verdicts before it ends."""
    assert heartbeat.origin is not None
    unknown = gpu.processes_unknown(in_use=isinstance(spec.request, CardRequest))
    heartbeat.origin = replace(heartbeat.origin, processes_unknown=unknown)


def _attend(
    process: subprocess.Popen[bytes], streams: list[_Stream], spec: JobSpec, heartbeat: Heartbeat, gpu: Gpu
) -> int:
    surveyed, ticks = time.monotonic(), 0
    deadline = surveyed + (spec.limit_s or math.inf)
    flowing = {stream.source: stream for stream in streams}
    while (status := process.poll()) is None:
        heartbeat.tick()
        if not flowing:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_S)
        for source in select.select(list(flowing), [], [], _POLL_S)[0] if flowing else ():
            heartbeat.progressed()
            if not flowing[source].copy():
                del flowing[source]
        if any(stream.size_bytes > spec.max_output_bytes for stream in streams):
            raise Stop("too_much_output", f"printed more than the limit of {spec.max_output_bytes >> 20} MB")
        if (now := time.monotonic()) > deadline and process.poll() is None:
            raise Stop("timeout", f"did not finish in {spec.timeout_s:g} s (see --timeout)")
        if now - surveyed >= _SURVEY_S:
            ours = processes.descendants(os.getpid(), *filter(None, [files.fork_server_of(heartbeat.folder)]))
            heartbeat.computing = abs(sum(ours.values()) - ticks) >= _BUSY_TICKS
            surveyed, ticks = now, sum(ours.values())
            gpu.watch(ours)
            report_on_gpu(heartbeat, gpu, spec)
            for log in heartbeat.folder.glob("*.log"):
                logs.release_start(log)
    return status
