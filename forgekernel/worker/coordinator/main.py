"""Carry out the request in a job's folder, and leave the result beside it."""

import json
from pathlib import Path

from .. import PROTOCOL
from ..caches import Refusal
from ..hardware import probe
from ..protocol.findings import JobFailure, Json


def main(folder: str) -> None:
    job = Path(folder)
    request = json.loads((job / "request.json").read_text())
    if request["task"] in ("trial", "watch"):
        (job / "request.json").unlink()  # its seed would tell a candidate the inputs to come
    try:
        result = _carry_out(request, job)
    except JobFailure as failure:
        result = {"failure": str(failure), "retryable": failure.retryable, "of_card": failure.of_card}
    except Refusal as refusal:
        result = {"failure": str(refusal), "retryable": False, "of_card": False, "refused": True}
    (job / "result.part").write_text(json.dumps(result, allow_nan=False))
    (job / "result.part").replace(job / "result.json")


def _carry_out(request: Json, job: Path) -> Json:
    if request["protocol"] != PROTOCOL:
        raise JobFailure(f"The request has protocol {request['protocol']}, and this worker reads {PROTOCOL}.")
    if request["task"] == "probe":
        return probe.describe(request["packages"])
    # Imported late, because a probe starts every command and should be quick.
    from ..caches import tasks as caches
    from ..doctor import diagnosis, installing
    from . import gate, nsight, references
    from . import watch as watching

    if request.get("cache_file"):
        caches.load_for_job(request)
    tasks = {
        "measure": references.measure,
        "trial": gate.try_candidate,
        "watch": watching.serve,
        "profile": nsight.profile,
        "diagnose": diagnosis.diagnose,
        "locate": installing.locate,
        "install": installing.install,
        "warmup": caches.warm,
        "cache_load": caches.load,
        "cache_machine": caches.describe,
    }
    return tasks[request["task"]](request, job)
