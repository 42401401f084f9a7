"""Turn the result of trying a reference, torch or ncu into a status and a reason."""

import signal

from forgekernel import ncu
from forgekernel.doctor.records import Ncu, Status
from forgekernel.worker.protocol.doctor import Attempt, NcuAttempt

_STAGES = {
    "torch": "importing torch",
    "gpu": "opening the device",
    "card": "in the card's op.py",
    "import": "on import",
    "step": "in its first step",
}


def outcome(attempt: Attempt, limit_s: float) -> tuple[Status, str | None]:
    """Return the status, with a reason unless the status is `ran`."""
    if attempt.stage == "done":
        return "ran", None
    where, code = _STAGES[attempt.stage], attempt.exit_code
    if attempt.error:
        return "failed", f"{attempt.error} ({where})"
    if code is None and attempt.stage == "step":
        return "compiling", f"its first step was stopped after {limit_s:g} s"
    if code is None:
        return "failed", f"no answer in {limit_s:g} s ({where}); see --timeout"
    how = f"was killed: {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"
    return "failed", f"its process {how} ({where}). {last_line(attempt.log)}".strip()


def last_line(log: str) -> str:
    return log.strip().rpartition("\n")[2][-300:]


def ncu_outcome(found: NcuAttempt | None) -> Ncu:
    if found is None:
        remedy = "Install Nsight Compute, which comes with the CUDA toolkit, and put ncu on the PATH."
        return Ncu("not_installed", remedy=remedy)
    tool = found.version, found.path
    if not found.tried:
        return Ncu("not_tried", *tool, "there is no CUDA GPU to try it on")
    if ncu.PERMISSION_ERROR in found.report + found.log:
        return Ncu("denied", *tool, ncu.PERMISSION_ERROR, ncu.PERMISSION_REMEDY)
    if found.exit_code is None:
        return Ncu("failed", *tool, "it did not profile one kernel in time; see --timeout")
    try:
        ncu.read_launches(found.report.encode())
    except ncu.NoSignatureError as error:
        return Ncu("failed", *tool, f"{error} {last_line(found.log)}".strip())
    if found.exit_code:
        return Ncu("failed", *tool, f"it exited with status {found.exit_code}. {last_line(found.log)}".strip())
    return Ncu("permitted", *tool)
