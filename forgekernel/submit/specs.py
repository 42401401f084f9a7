"""From a job to what its supervisor is told, and to the fingerprint by which a collected job is recognised."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from forgekernel import worker
from forgekernel.submit.host import Host
from forgekernel.submit.interface import Job, ShellJob
from forgekernel.submit.listing import imported_neighbours
from forgekernel.util.limits import MAX_OUTPUT_BYTES
from forgekernel.worker.protocol.findings import Json
from forgekernel.worker.supervisor.machine import identity

# The worker keeps its own deadline and then reports where it hung. This is its time to do so.
_WORKER_GRACE_S = 15.0
# A job that stays ends when its client has been silent for this long.
LEASE_S = 90.0


def task_of(job: Job) -> str:
    return "shell" if isinstance(job, ShellJob) else str(job.request["task"])


def takes_gpu(job: Job) -> bool:
    """A bench script may use the GPU whether or not torch can."""
    return isinstance(job, ShellJob) or job.request.get("device") == "cuda"


def request_of(job: Job) -> Json | None:
    request: Json | None = None if isinstance(job, ShellJob) else msgspec.to_builtins(job.request)
    return request


def commands_of(job: Job) -> dict[str, str]:
    if not isinstance(job, ShellJob):
        return {}
    return {"": job.command} if isinstance(job.command, str) else dict(job.command)


def with_files(data: Any, change: Callable[[str], str]) -> Any:
    """A request or a message, with `change` applied to each path in it. A workload's `params` are the card's own."""
    if isinstance(data, dict):
        return {
            key: change(value) if _is_path(key, value) else value if key == "params" else with_files(value, change)
            for key, value in data.items()
        }
    return [with_files(each, change) for each in data] if isinstance(data, list | tuple) else data


def _is_path(key: str, value: object) -> bool:
    return (key == "file" or str(key).endswith("_file")) and isinstance(value, str) and value.startswith("/")


def files_in(data: Any) -> set[Path]:
    found: set[Path] = set()

    def note(path: str) -> str:
        found.add(Path(path))
        return path

    with_files(data, note)
    return found


def spec_of(job: Job, host: Host, machine: Json | None, tree: str, *, stays: bool) -> Json:
    """`tree` is what comes before a client's path on the host. `machine` is as the client last saw it."""
    request = request_of(job)
    if request is not None:
        request = with_files(request, lambda path: tree + path)
        request |= {"protocol": worker.PROTOCOL, "timeout_s": job.timeout_s}
    in_workspace = bool(tree) or host.sees_workspace
    return {
        "request": request,
        "commands": commands_of(job),
        "cwd": tree + str(host.workspace.root) if in_workspace else "/",
        "python": host.python,
        "env": host.env,
        "takes_gpu": takes_gpu(job),
        # Each job of a queue may meet another node, and what the client knows of them may be old.
        "verify": host.queues,
        "machine": machine if not host.queues or request is None or "hardware" in request else None,
        "timeout_s": job.timeout_s,
        "limit_s": None if stays else job.timeout_s + (0 if request is None else _WORKER_GRACE_S),
        "lease_s": LEASE_S if stays else None,
        "max_output_bytes": MAX_OUTPUT_BYTES,
    }


def fingerprint(job: Job, backend: str, machine: Json | None) -> str:
    """The same for two jobs whose results would be read the same way, whatever their seeds and their GPUs' UUIDs."""
    request = {key: value for key, value in (request_of(job) or {}).items() if key not in ("seed", "gpu_uuid")}
    named = sorted(file for file in files_in(request) if file.suffix == ".py")
    sources = sorted(
        {each for file in named for each in (*imported_neighbours(file), *file.parent.glob("_*.py")) if each.is_file()}
    )
    facts = [backend, request, commands_of(job), machine and identity(machine, takes_gpu(job))]
    digests = [hashlib.sha256(file.read_bytes()).hexdigest() for file in sources]
    return hashlib.sha256(json.dumps([facts, digests], sort_keys=True).encode()).hexdigest()[:16]
