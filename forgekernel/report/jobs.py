"""Print the table of jobs in the terminal."""

import shlex
from collections.abc import Sequence

from forgekernel.report.terminal import console, print_table, say
from forgekernel.report.text import one_line
from forgekernel.workflows.jobs.status import JobStatus

_WIDEST = 60


def print_jobs(jobs: Sequence[JobStatus], hidden: int = 0) -> None:
    out = console()
    if not jobs:
        say(out, "There are no jobs.")
        return
    headers = ["job", "backend", "state", "host", "stage", "heartbeat", "progress", "command"]
    rows = [
        [
            each.id,
            each.backend + (f" ({each.slurm_id})" if each.slurm_id else ""),
            each.state + (f" ({each.failure_kind})" if each.failure_kind not in (None, each.state) else ""),
            each.host or "–",
            one_line(each.stage or "–", _WIDEST),
            _ago(each.heartbeat_age_s),
            _ago(each.progress_age_s) + (", computing" if each.computing else ""),
            one_line(shlex.join(each.command) if each.command else f"{each.task}, from Python", _WIDEST),
        ]
        for each in jobs
    ]
    print_table(out, headers, rows, labels=len(headers))
    for trouble in dict.fromkeys(each.failure for each in jobs if each.state == "unknown"):
        say(out, str(trouble), "yellow")
    for each in jobs:
        if each.command and not (each.collected or each.attended or each.state == "cancelled"):
            say(out, f"No command is waiting for {each.id}. `forge jobs collect {each.id}` gives its result.", "yellow")
    if hidden:
        say(out, f"--all shows {hidden} earlier job(s) too.", "dim")


def _ago(age_s: float | None) -> str:
    return "–" if age_s is None else f"{age_s:.0f} s ago"
