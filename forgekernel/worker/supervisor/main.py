"""Carry one job from its spec to its end record."""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path

from .. import BOOT
from ..hardware import locks
from ..protocol.findings import JobFailure, Json
from . import folder as files
from . import gpus, machine, processes, step
from .folder import Stop
from .heartbeat import Heartbeat
from .redaction import Redactor

# Set aside at the start, so that a full disk can still be reported.
_RESERVE_BYTES = 1 << 15


def main(name: str) -> None:
    """The first process only waits, and ends what the second leaves behind if it is killed."""
    processes.adopt_orphans()
    if not (supervisor := os.fork()):
        processes.adopt_orphans()
        _supervise(Path(name))
        return

    def forward(number: int, _: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(supervisor, number)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, forward)
    _, status = os.waitpid(supervisor, 0)
    processes.end_descendants()
    sys.exit(1 if status else 0)


def _supervise(folder: Path) -> None:
    spec = json.loads((folder / files.SPEC).read_text())
    (folder / files.SPEC).unlink()
    os.environ.update(spec["env"] | {processes.MARKER: folder.name})
    sys.path[:0] = filter(None, spec["env"].get("PYTHONPATH", "").split(os.pathsep))
    heartbeat, reserve = Heartbeat(folder, spec["cwd"], spec["lease_s"]), folder / ".end"
    end: Json = files.ending(None, None) | {"steps": {}, "seed": (spec["request"] or {}).get("seed")}
    try:
        try:
            reserve.write_bytes(b" " * _RESERVE_BYTES)
            _carry_out(spec, heartbeat, end)
        finally:
            # A scheduler signals every process at once, so a child's death may be the first sign of a cancellation.
            heartbeat.check()
    except Stop as stop:
        end |= files.ending(stop.kind, str(stop))
    except JobFailure as failure:
        end |= files.ending("misconfigured", f"could not start. {failure}")
    except OSError as error:
        kind: files.FailureKind = "disk_full" if error.errno in files.NO_SPACE else "lost"
        end |= files.ending(kind, f"could not write in {folder}: {error.strerror}")
    _tidy(folder, spec)
    with os.fdopen(os.open(reserve, os.O_WRONLY | os.O_CREAT), "wb") as file:
        file.write(json.dumps(end | {"origin": heartbeat.origin}).encode())
        file.truncate()
    reserve.replace(folder / files.END)


def _carry_out(spec: Json, heartbeat: Heartbeat, end: Json) -> None:
    heartbeat.tick()
    python, here = spec["python"] or sys.executable, spec["machine"]
    if here is None or spec["verify"]:
        end["machine"] = found = machine.describe(python, list(here["packages"]) if here else [], {}, spec["cwd"])
        if here is not None:
            machine.require_same(here, found, spec["takes_gpu"])
        here = found
    uuids = gpus.like_the_first(here) if spec["takes_gpu"] else []
    stays = spec["lease_s"] is not None
    with contextlib.nullcontext(gpus.least_used(uuids)) if stays else gpus.taken(uuids, heartbeat) as gpu:
        # With one GPU there is nothing to choose, and a MIG slice would not answer to its parent's UUID.
        if gpu.uuid and len(here["gpus"]) > 1:
            os.environ["CUDA_VISIBLE_DEVICES"] = gpu.uuid
        if gpu.uuid and not stays:
            os.environ[locks.INHERITED] = gpu.uuid
        origin = {"host": here["host"], "gpu_uuid": gpu.uuid, "driver": here["driver"] if gpu.uuid else None}
        heartbeat.origin, heartbeat.waiting = origin, False
        try:
            if spec["request"] is None:
                _run_commands(spec, heartbeat, gpu, end["steps"])
            else:
                _run_worker(python, spec, heartbeat, gpu, end["steps"])
        finally:
            origin["foreign_processes"] = gpu.foreign


def _run_commands(spec: Json, heartbeat: Heartbeat, gpu: gpus.Gpu, steps: Json) -> None:
    for name, command in spec["commands"].items():
        heartbeat.enter(name or "running")
        if status := step.run(["/bin/sh", "-c", command], spec, heartbeat, gpu, steps.setdefault(name, {})):
            _require_space(heartbeat.folder, spec["cwd"])
            raise Stop("failed", _how_it_ended(status))


def _run_worker(python: str, spec: Json, heartbeat: Heartbeat, gpu: gpus.Gpu, steps: Json) -> None:
    folder = heartbeat.folder
    files.write(folder / "request.json", spec["request"] | ({"gpu_uuid": gpu.uuid} if gpu.uuid else {}))
    heartbeat.enter("running")
    command = [python, BOOT, "coordinator.main", str(folder)]
    status = step.run(command, spec, heartbeat, gpu, steps.setdefault("", {}))
    result = files.read(folder / files.RESULT)
    if status or result is None or any(result.get(key) for key in ("failure", "finding", "wrong")):
        _require_space(folder, spec["cwd"])
    if status or result is None:
        # No kernel runs in the coordinator, so a signal to it came from outside.
        raise Stop("lost" if status < 0 else "crashed", _how_it_ended(status))
    if redactor := Redactor(spec["env"]):
        files.write(folder / files.RESULT, redactor.hide_in_prose(result))


def _how_it_ended(status: int) -> str:
    return f"exited with status {status}" if status >= 0 else f"was killed ({signal.strsignal(-status)})"


def _require_space(*folders: Path | str) -> None:
    """What fails on a full disk has not been shown to be wrong."""
    for folder in (*folders, os.environ.get("TMPDIR", "/tmp")):
        if files.is_full(folder):
            raise Stop("disk_full", f"ran out of space in {folder}")


def _tidy(folder: Path, spec: Json) -> None:
    for name in ("mailbox", "request.json"):
        (folder / name).unlink(missing_ok=True)
    redactor = Redactor(spec["env"])
    for log in folder.glob("*.log") if redactor else ():
        with contextlib.suppress(OSError):
            log.write_bytes(redactor.hide(log.read_bytes()))
