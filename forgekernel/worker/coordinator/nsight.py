"""Run the steps under Nsight Compute, and return what it prints."""

import subprocess
import sys
from pathlib import Path

from .. import BOOT
from ..hardware import nsight_command
from ..progress import report_progress
from ..protocol.findings import JobFailure
from ..protocol.requests import NcuOutput, ProfileRequest
from ..supervisor.folder import REQUEST


def profile(request: ProfileRequest, folder: Path) -> NcuOutput:
    report, program = folder / "ncu.csv", [sys.executable, BOOT, "runtime.profiled", str(folder / REQUEST)]
    command = nsight_command.build(request.metrics, report, program)
    report_progress(folder, "profiling with ncu")
    try:
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=request.timeout_s, check=False
        )
    except subprocess.TimeoutExpired:
        raise JobFailure(f"ncu did not finish in {request.timeout_s:g} s. Raise --timeout.") from None
    text = report.read_text(errors="replace") if report.exists() else ""
    return NcuOutput(done.returncode, text, done.stdout[-4000:].decode(errors="replace"))
