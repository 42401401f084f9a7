"""Print a diagnosis, the install plan of `doctor --fix`, and the outcome of each install."""

from collections.abc import Sequence

from rich.console import Console

from forgekernel.doctor.records import Diagnosis, Fix, Machine, Ncu, ReferenceReport, Repair
from forgekernel.report.terminal import console, say

_STATUSES = {
    "ran": ("ran", "green"),
    "compiling": ("imports, and was still compiling", "yellow"),
    "not_installed": ("not installed", "red"),
    "failed": ("failed", "red"),
    "not_for_device": ("not for this device", "dim"),
}
_NCU = {
    "permitted": "may read the GPU's counters",
    "denied": "has no permission to read the GPU's counters",
    "failed": "failed",
    "not_tried": "permission not tried",
    "not_installed": "not installed",
}
_INSTALLS = {
    "installed": "installed",
    "failed": "failed",
    "timed_out": "was stopped at the limit (see --install-timeout)",
    "not_run": "was not run",
}
_LOG_LINES = 4


def print_diagnosis(diagnosis: Diagnosis) -> None:
    out, machine = console(), diagnosis.machine
    libraries = {"torch": machine.torch, "CUDA": machine.cuda, "ROCm": machine.rocm, "Triton": machine.triton}
    facts = {
        "backend": f"{diagnosis.backend}, on {machine.host}",
        "GPU": _gpu(machine),
        "Python": f"{machine.python} ({machine.executable})"
        + "".join(f", {name} {version}" for name, version in libraries.items() if version),
        "ncu": _ncu(diagnosis.ncu, machine),
    }
    for label, text in facts.items():
        say(out, f"{label:<8} {text}")
    say(out, "")
    _print_references(out, diagnosis.references)
    for notice in diagnosis.notices:
        say(out, f"{notice.severity}: {notice.says}", "red" if notice.severity == "problem" else "yellow")
        _print_fixes(out, notice.mends, "to install:" if notice.severity == "note" else "fix:")
        if notice.sources:
            say(out, f"    source: {'; '.join(notice.sources)}", "dim")
    if diagnosis.plan:
        say(out, f"--fix can install: {', '.join(fix.name for fix in diagnosis.plan)}.", "bold")
    elif diagnosis.healthy and any(notice.mends for notice in diagnosis.notices):
        say(out, "Nothing to fix. The installs in the notes above are optional.", "bold")
    elif diagnosis.healthy:
        say(out, "Nothing to fix.", "bold")
    else:
        say(out, "--fix has nothing to install for the problems above. Fix them by hand.", "bold")


def _gpu(machine: Machine) -> str:
    if machine.gpu is None:
        return "none: only CPU workloads run"
    parts = [machine.gpu, *([f"compute capability {machine.capability}"] if machine.capability else [])]
    others = [
        f"pid {each.pid}" + ("" if each.memory_bytes is None else f" ({each.memory_bytes / 1e6:,.0f} MB)")
        for each in machine.other_processes or ()
    ]
    sharing = "unknown without NVML" if machine.other_processes is None else ", ".join(others) or "none"
    return f"{', '.join(parts)}, driver {machine.driver or 'unknown'}; other processes: {sharing}"


def _ncu(ncu: Ncu, machine: Machine) -> str:
    text = ": ".join(filter(None, [ncu.version, _NCU[ncu.status], ncu.reason]))
    return f"{text}. {ncu.remedy}" if ncu.remedy and machine.platform == "cuda" else text


def _print_references(out: Console, reports: Sequence[ReferenceReport]) -> None:
    rows = [("operator", "reference", "version")] + [(each.op, each.reference, each.version or "–") for each in reports]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    header, *labels = ("  ".join(map(str.ljust, row, widths)) for row in rows)
    if reports:
        say(out, f"{header}  status", "bold")
    shown: list[list[Fix]] = []
    for label, report in zip(labels, reports, strict=True):
        words, style = _STATUSES[report.status]
        detail = f" on {report.workload}" if report.status == "ran" else f": {report.reason}" if report.reason else ""
        if report.optional and report.status in ("not_installed", "failed"):
            words, style = f"optional, {words}", "yellow"
        if report.status == "ran" and report.rules:
            detail, style = f"{detail}, but see below", "yellow"
        say(out, f"{label}  {words}{detail}{' (fix as above)' if report.mends in shown else ''}", style)
        if report.mends and report.mends not in shown:
            shown.append(report.mends)
            _print_fixes(out, report.mends)
        if report.remedy:
            say(out, f"    {report.remedy}")
    say(out, "")


def _print_fixes(out: Console, mends: Sequence[Fix], label: str = "fix:") -> None:
    for fix in mends:
        if fix.command:
            say(out, f"    {label} {fix.command}")
            label = "or:"
        if fix.note:
            say(out, f"    {fix.note}", "dim")


def print_plan(diagnosis: Diagnosis) -> None:
    """Print to standard error, where the confirmation prompt follows."""
    out, machine = console(stderr=True), diagnosis.machine
    say(out, f"The plan, on {machine.host}. torch is not changed. Baselines that use a changed library become stale.")
    for fix in diagnosis.plan:
        say(out, f"  {fix.command}", "bold")
        if fix.note:
            say(out, f"    {fix.note}", "dim")


def print_repair(repair: Repair) -> None:
    """Print to standard error, so that the outcome is seen even if the diagnosis that follows fails."""
    out = console(stderr=True)
    for install in repair.installs:
        say(out, f"{install.name} {_INSTALLS[install.status]}.", "green" if install.status == "installed" else "red")
        for line in install.log.splitlines()[-_LOG_LINES:] if install.status != "installed" else ():
            say(out, f"    {line}")
    if repair.torch_changed:
        say(
            out, "torch's files changed during the last install, so the rest were skipped. Reinstall your torch.", "red"
        )
