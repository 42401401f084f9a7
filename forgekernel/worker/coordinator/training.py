"""Run a user's training command with forge's hooks in its Python, and return what those hooks report."""

import itertools
import os
import re
import shlex
import subprocess
import time
from pathlib import Path

from ..progress import PROGRESS, report_progress
from ..protocol import codec
from ..protocol.findings import JobFailure
from ..protocol.requests import Failure
from ..protocol.training import FOLDER_VARIABLE, HOOKED, REPORT, Captured, CaptureRequest, Stepped, StepRequest
from ..supervisor import processes

_STARTUP = Path(__file__).resolve().parent.parent / "training" / "startup"
_WAITING = "waiting for the first training step"
_POLL_S = 0.1
_UNHOOKED = (
    "was stopped, because it loads torch without forge's hooks, and so would have trained to its end. They come "
    "through PYTHONPATH: add to that, as in PYTHONPATH=src:$PYTHONPATH, and start Python without -I, -E or -S."
)


def _keeping_the_hooks(command: list[str]) -> list[str]:
    """`env PYTHONPATH=src python train.py` has no shell in which to add to the variable."""
    if Path(command[0]).name != "env":
        return command
    settings = list(itertools.takewhile(lambda word: "=" in word, command[1:]))
    kept = (re.sub("^PYTHONPATH=", lambda name: f"{name[0]}{_STARTUP}{os.pathsep}", each) for each in settings)
    return [command[0], *kept, *command[1 + len(settings) :]]


def _runs_without_hooks(folder: Path) -> bool:
    """What a process with torch starts, such as a data loader or a compiler, needs none."""
    with_torch = {pid for pid in processes.descendants(os.getpid()) if processes.has_loaded(pid, "libtorch_python")}
    outermost = with_torch - processes.descendants(*with_torch).keys()
    return not all((folder / HOOKED.format(pid=pid)).exists() for pid in outermost)


def run(request: CaptureRequest | StepRequest, folder: Path) -> Captured | Stepped | Failure:
    path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path, FOLDER_VARIABLE: str(folder.resolve()), "PYTHONUNBUFFERED": "1"}
    command, log = shlex.join(request.command), folder / "training.log"
    report_progress(folder, _WAITING)
    try:
        with log.open("ab") as sink:
            process = subprocess.Popen(
                _keeping_the_hooks(request.command), cwd=request.folder, env=env, stdout=sink, stderr=sink
            )
    except OSError as error:
        remedy = "It runs without a shell, so set variables with `env`, and put several commands in `sh -c '...'`."
        raise JobFailure(f"Cannot start `{command}`: {error.strerror}. {remedy}") from None
    # The supervisor kills all of its processes when this one has ended.
    deadline = time.monotonic() + request.timeout_s
    while (status := process.poll()) is None and not (folder / REPORT).exists() and time.monotonic() < deadline:
        if (folder / PROGRESS).read_text(errors="replace") == _WAITING and _runs_without_hooks(folder):
            raise JobFailure(f"`{command}` {_UNHOOKED}")
        time.sleep(_POLL_S)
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
            "optimizer."
        )
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 3000))
        raise JobFailure(f"`{command}` {cause}\n{file.read().decode(errors='replace')}".strip())
