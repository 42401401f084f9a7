"""List, follow, cancel, prune and collect the workspace's jobs, whichever client started them."""

import codecs
import contextlib
import datetime
import itertools
import os
import time
from collections.abc import Iterator, Sequence

from forgekernel import invocation
from forgekernel.errors import ForgeError, RefusedError, UsageError
from forgekernel.submit import Outcome, Progress, ledger, outcomes
from forgekernel.util.limits import KEEP_JOBS_DAYS
from forgekernel.worker.protocol.jobs import ForkServerStatus
from forgekernel.workflows.jobs.status import Jobs, JobStatus, Place

_FOLLOW_S = 0.25
# A host is asked for its fork servers only if it has had a job within this time.
_LATELY = datetime.timedelta(hours=1)


def list_jobs(*, backend: str | None = None, workspace: Place = None) -> list[JobStatus]:
    """Oldest first. A job on a host that cannot be reached is `unknown`."""
    jobs = Jobs(workspace)
    tickets = [each for each in jobs.ledger.tickets() if backend in (None, each.backend)]
    if backend is not None and not tickets:
        jobs.host(backend)
    return jobs.statuses(tickets)


def list_fork_servers(listed: Sequence[JobStatus], *, workspace: Place = None) -> dict[str, list[ForkServerStatus]]:
    """By the backend of the listed jobs. One whose host cannot be reached is left out."""
    jobs, since, found = Jobs(workspace), (datetime.datetime.now(datetime.UTC) - _LATELY).isoformat(), {}
    unreachable = {each.backend for each in listed if each.state == "unknown"}
    recent = (each for each in listed if each.created > since and each.collected and each.host)
    for name in dict.fromkeys(each.backend for each in recent if each.backend not in unreachable):
        with contextlib.suppress(ForgeError, OSError):
            if not (host := jobs.host(name)).queues:
                found[name] = host.agent.fork_servers()
    return found


def job_log(job: str, *, follow: bool = False, workspace: Place = None) -> Iterator[tuple[str, str]]:
    """Yield pieces of the job's logs with each log's name. With `follow`, add its stages and go on until it ends."""
    jobs = Jobs(workspace)
    ticket = jobs.find(job)
    host, stage = jobs.host(ticket.backend), None
    logs: dict[str, tuple[int, bytes, codecs.IncrementalDecoder]] = {}
    with outcomes.typed_errors(host):
        while True:
            (status,) = jobs.statuses([ticket])
            last = not follow or status.is_over or status.state == "unknown"
            if follow and status.stage not in (None, stage):
                yield "stage", f"{(stage := status.stage)}\n"
            for name in host.agent.logs(ticket.id):
                offset, held, decoder = logs.get(name) or (0, b"", codecs.getincrementaldecoder("utf-8")("replace"))
                data = host.read(ticket.id, name, offset) or b""
                ready, held = host.redactor.hide_so_far(held + data)
                logs[name] = offset + len(data), held, decoder
                if text := decoder.decode(ready + (host.redactor.hide(held) if last else b""), last):
                    yield name, text
            if last:
                return
            time.sleep(_FOLLOW_S)


def cancel_jobs(names: Sequence[str], *, workspace: Place = None) -> list[JobStatus]:
    """End the jobs and their processes. One that has ended already stays as it is."""
    jobs = Jobs(workspace)
    tickets = [jobs.find(name) for name in names]
    for ticket, status in zip(tickets, jobs.statuses(tickets), strict=True):
        # A lost job must be cancelled too, or collecting it would send it again.
        if not status.is_over or (status.failure_kind in outcomes.RESENT and not ticket.ended):
            with outcomes.typed_errors(host := jobs.host(ticket.backend)):
                host.cancel([ticket.id])
    return jobs.statuses(tickets)


def prune_jobs(*, days: float = KEEP_JOBS_DAYS, workspace: Place = None) -> list[str]:
    """Remove ended jobs that are at least `days` old, here and on their hosts, and return their ids."""
    if not days >= 0:
        raise UsageError(f"--days must be 0 or more, not {days}.")
    jobs, removed = Jobs(workspace), []
    tickets = sorted(jobs.ledger.tickets(), key=lambda each: each.backend)
    over = {each.id for each in jobs.statuses(tickets) if each.is_over}
    for backend, group in itertools.groupby(tickets, key=lambda each: each.backend):
        old = [each for each in group if each.id in over and jobs.ledger.age_s(each) >= days * ledger.DAY_S]
        ids = [each.id for each in old if not (each.command and jobs.ledger.has_client(each.command))]
        try:
            host = jobs.host(backend)
        except UsageError:
            host = None  # it has left forge.toml
        if host and ids:
            with outcomes.typed_errors(host):
                host.agent.prune(KEEP_JOBS_DAYS * ledger.DAY_S, ids)
        for job in ids:
            jobs.ledger.remove(job)
        removed += ids
    return removed


def resume_command(job: str, *, workspace: Place = None) -> list[str] | None:
    """Take over the job's interrupted command, and return its arguments. Return None if the Python API sent it.

    From here on, the jobs that the command had started are collected instead of being sent a second time.
    """
    jobs = Jobs(workspace)
    ticket = jobs.find(job)
    if ticket.stays:
        raise RefusedError(f"The job {ticket.id} gave its results while it ran, so it has none to collect.")
    if (command := ticket.command) is None:
        return None
    with outcomes.typed_errors(jobs.host(ticket.backend)):
        if not jobs.ledger.serve(command):
            raise RefusedError(f"The command of job {ticket.id} is still running, and will give the result itself.")
    try:
        os.chdir(command.folder)
    except OSError as error:
        raise UsageError(f"The job's command ran in {command.folder}: {error.strerror}. Restore that folder.") from None
    own = [each for each in jobs.ledger.tickets() if each.command and each.command.id == command.id]
    earlier = {each.id: each.fingerprint for each in own if each.task != "probe"}
    commit = (own[-1].command or command).commit
    invocation.begin(invocation.Invocation(command.arguments, command.folder, command.id, earlier, commit))
    cancel_jobs([each.id for each in own if each.task == "probe" and not each.ended])
    return command.arguments


def await_job(job: str, *, progress: Progress | None = None, workspace: Place = None) -> Outcome:
    """Wait for one job, and give what it left. An interrupt leaves it running."""
    jobs = Jobs(workspace)
    ticket = jobs.find(job)
    with outcomes.typed_errors(host := jobs.host(ticket.backend)):
        while not (state := host.look([ticket.id], _FOLLOW_S)[ticket.id]).end:
            if progress:
                progress(outcomes.stage_of(state))
        outcome = outcomes.fetch(host, ticket.id, ticket.task, state, {})
    jobs.ledger.close(ticket.id, outcome.kind, outcome.failure, outcome.origin)
    return outcome
