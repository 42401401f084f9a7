"""The job behind a signature: run the steps under Nsight Compute and bring back what it prints."""

import subprocess
import sys
from pathlib import Path

from .. import BOOT
from ..hardware import nsight_command
from ..progress import report_progress
from ..protocol.findings import JobFailure, Json


def profile(request: Json, folder: Path) -> Json:
    report, program = folder / "ncu.csv", [sys.executable, BOOT, "runtime.profiled", str(folder / "request.json")]
    command = nsight_command.build(request["metrics"], report, program)
    report_progress(folder, "profiling with ncu")
    try:
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=request["timeout_s"], check=False
        )
    except subprocess.TimeoutExpired:
        raise JobFailure(f"ncu did not finish in {request['timeout_s']:g} s. Raise --timeout.") from None
    return {
        "exit_code": done.returncode,
        "report": report.read_text(errors="replace") if report.exists() else "",
        "log": done.stdout[-4000:].decode(errors="replace"),
    }
