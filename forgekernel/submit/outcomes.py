"""From a job's state on its host to what the client is told: its stage while it runs, and then its outcome."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from forgekernel.errors import JobFailed
from forgekernel.submit.host import Host
from forgekernel.submit.interface import Origin, Outcome
from forgekernel.worker.protocol.findings import Json
from forgekernel.worker.supervisor import folder as files

# Failures of the machinery, which say nothing of the kernel. The backend sends such a job again.
RESENT = ("lost", "preempted", "node_failed")
_TAIL_BYTES = 3000
_CHUNK_BYTES = 1 << 25
_QUIET_S = 10.0


def stage_of(state: Json) -> str:
    """With a word on whether a job that shows no progress still lives and works."""
    beat = state["heartbeat"]
    if beat is None or state.get("queue"):
        return str(state.get("queue") or "starting")
    if (silent_s := state["now"] - beat["at"]) > 3 * _QUIET_S:
        return f"{beat['stage']} (no heartbeat for {silent_s:.0f} s)"
    if (quiet_s := beat["at"] - beat["progress_at"]) > _QUIET_S and not beat["waiting"]:
        life = "alive and computing" if beat["computing"] else "alive, CPU idle"
        return f"{beat['stage']} ({life}; last progress {quiet_s:.0f} s ago)"
    return str(beat["stage"])


def origin_of(state: Json) -> Origin | None:
    origin = (state["end"] or {}).get("origin") or (state["heartbeat"] or {}).get("origin")
    return Origin(**origin) if origin else None


def with_client_paths(data: Any, host: Host, state: Json) -> Any:
    """So that a traceback names the file that the user edits, and not the host's copy."""
    cwd, root = (state["heartbeat"] or {}).get("cwd", ""), str(host.workspace.root)
    if cwd == root or not cwd.endswith(root):
        return data
    tree = json.dumps(cwd.removesuffix(root))[1:-1]
    return json.loads(json.dumps(data).replace(f"{tree}/", "/"))


def fetch(host: Host, job: str, state: Json, collect: Mapping[str, Path]) -> Outcome:
    end = state["end"]
    if end.get("unrecorded"):
        host.settle(job, end)
    kind, steps = end["kind"], end.get("steps", {})
    whole = Outcome(
        job, end["failure"], kind in ("failed", "crashed"), b"", "", None, kind, origin_of(state), seed=end.get("seed")
    )
    parts = {}
    for name, spans in steps.items():
        stdout = b"" if kind == "too_much_output" else _span(host, job, files.STDOUT, spans, 1 << 62)
        ended: Json = {} if name == next(reversed(steps)) else {"failure": None, "kind": None}
        ended["seconds"] = spans.get("seconds", 0.0)
        tail = with_client_paths(_text(_span(host, job, files.STDERR, spans, _TAIL_BYTES)), host, state)
        parts[name] = dataclasses.replace(whole, stdout=host.redactor.restore(stdout), stderr_tail=tail, **ended)
    if parts:
        whole = dataclasses.replace(parts[next(reversed(parts))], parts={} if "" in parts else parts)
        whole = dataclasses.replace(whole, seconds=sum(part.seconds for part in parts.values()))
    elif kind:
        log = host.read(job, files.OWN_LOG, -_TAIL_BYTES, _TAIL_BYTES) or b""
        whole = dataclasses.replace(whole, stderr_tail=_text(host.redactor.hide(log)))
    if kind is None and (result := host.read(job, files.RESULT)) is not None:
        whole = dataclasses.replace(whole, result=with_client_paths(json.loads(result), host, state))
        for name, destination in collect.items():
            _download(host, job, name, destination)
    return whole


def _span(host: Host, job: str, name: str, spans: Json, most_bytes: int) -> bytes:
    start, end = spans.get(name, (0, 0))
    start = max(start, end - most_bytes)
    data = host.read(job, name, start, end - start) or b"" if end > start else b""
    if len(data) < end - start:
        raise JobFailed(f"The output of job {job} has lost its end on the host. Run the command again.", kind="lost")
    return data


def _text(data: bytes) -> str:
    return data.decode(errors="replace").strip()


def _download(host: Host, job: str, name: str, destination: Path) -> None:
    if (chunk := host.read(job, name, 0, _CHUNK_BYTES)) is None:
        return
    partial = destination.with_name(f".{destination.name}.{job}")
    try:
        with partial.open("wb") as file:
            while chunk:
                file.write(chunk)
                chunk = host.read(job, name, file.tell(), _CHUNK_BYTES)
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def typed_errors(host: Host) -> Iterator[None]:
    """For what fails in the files of a job, here or on its host."""
    try:
        yield
    except OSError as error:
        full = error.errno in files.NO_SPACE
        remedy = "Free some space; `forge jobs prune` removes old jobs." if full else "Check that path's permissions."
        raise JobFailed(
            f"The backend {host.name} cannot keep a job's files: {error.strerror or error}"
            f"{f' ({error.filename})' if error.filename else ''}. {remedy}",
            retryable=False,
            kind="disk_full" if full else "misconfigured",
        ) from None
