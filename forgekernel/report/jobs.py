"""Print the table of jobs in the terminal."""

import shlex
from collections.abc import Mapping, Sequence

from forgekernel.report.terminal import console, print_table, say
from forgekernel.report.text import one_line
from forgekernel.worker.protocol.jobs import ForkServerStatus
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


def print_fork_servers(servers: Mapping[str, Sequence[ForkServerStatus]]) -> None:
    for backend, each in ((backend, one) for backend, running in servers.items() for one in running):
        what = f"On {backend}, the fork server {each.pid} keeps torch imported for {each.device} jobs"
        say(console(), f"{what}, until none has come for {each.keep_s:g} s. FORGE_KEEP_WARM_S=0 starts none.", "dim")


def _ago(age_s: float | None) -> str:
    return "–" if age_s is None else f"{age_s:.0f} s ago"
