"""Run a user's training command with forge's hooks in its Python, and return what those hooks report."""

import os
import shlex
import subprocess
import time
from pathlib import Path

from ..progress import report_progress
from ..protocol import codec
from ..protocol.findings import JobFailure
from ..protocol.requests import Failure
from ..protocol.training import FOLDER_VARIABLE, REPORT, Captured, CaptureRequest, Stepped, StepRequest

_STARTUP = Path(__file__).resolve().parent.parent / "training" / "startup"


def run(request: CaptureRequest | StepRequest, folder: Path) -> Captured | Stepped | Failure:
    path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path, FOLDER_VARIABLE: str(folder.resolve()), "PYTHONUNBUFFERED": "1"}
    command, log = shlex.join(request.command), folder / "training.log"
    report_progress(folder, "waiting for the first training step")
    try:
        with log.open("ab") as sink:
            process = subprocess.Popen(request.command, cwd=request.folder, env=env, stdout=sink, stderr=sink)
    except OSError as error:
        remedy = "It runs without a shell, so set variables with `env`, and put several commands in `sh -c '...'`."
        raise JobFailure(f"Cannot start `{command}`: {error.strerror}. {remedy}") from None
    # The supervisor kills all of its processes when this one has ended.
    deadline = time.monotonic() + request.timeout_s
    while (status := process.poll()) is None and not (folder / REPORT).exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    for kind in (Failure, Captured if isinstance(request, CaptureRequest) else Stepped):
        if report := codec.read(kind, folder / REPORT):
            return report  # type: ignore[return-value]
    if status is None:
        cause = f"was stopped after {request.timeout_s:g} s. Raise --timeout."
    elif status:
        cause = f"failed with status {status} before forge had finished with its first step."
    else:
        cause = (
            "ended without a training step. forge waits for a call of an nn.Module and a step of a torch.optim "
            "optimizer, in a Python that was started without -I, -E or -S."
        )
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 3000))
        raise JobFailure(f"`{command}` {cause}\n{file.read().decode(errors='replace')}".strip())
