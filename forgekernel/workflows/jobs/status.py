"""Find the status of the workspace's jobs, from its ledger and from their hosts."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from forgekernel.errors import ForgeError, UsageError
from forgekernel.submit import ledger, open_host, outcomes
from forgekernel.submit.ledger import Ticket
from forgekernel.worker.protocol.agent import JobState
from forgekernel.workspace import Workspace

Place = Path | str | None


class JobStatus(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    backend: str
    task: str
    created: str
    # The arguments of the command that sent it. None if the Python API did.
    command: list[str] | None
    state: Literal["starting", "queued", "waiting", "running", "done", "failed", "cancelled", "unknown"]
    # Whether a client has had its result, and whether one is waiting for it.
    collected: bool
    attended: bool = False
    stage: str | None = None
    heartbeat_age_s: float | None = None
    progress_age_s: float | None = None
    # Whether its processes are using CPU time.
    computing: bool | None = None
    failure_kind: str | None = None
    failure: str | None = None
    host: str | None = None
    gpu_uuid: str | None = None
    slurm_id: str | None = None

    @property
    def is_over(self) -> bool:
        return self.state in ("done", "failed", "cancelled")


class Jobs:
    def __init__(self, place: Place) -> None:
        workspace = Workspace.find(place)
        self.ledger = ledger.Ledger(workspace)
        self.host = functools.cache(functools.partial(open_host, workspace))

    def find(self, name: str) -> Ticket:
        """Find a job by its id, or by a unique prefix or suffix of it."""
        found = [each for each in self.ledger.tickets() if each.id.startswith(name) or each.id.endswith(name)]
        if len(found) != 1 or not name:
            trouble = "names several jobs" if found else "names no job of this workspace"
            raise UsageError(f"{name!r} {trouble}. `forge jobs` lists their ids.")
        return found[0]

    def attended(self, ticket: Ticket) -> bool:
        return not ticket.ended and ticket.command is not None and self.ledger.has_client(ticket.command)

    def statuses(self, tickets: Sequence[Ticket]) -> list[JobStatus]:
        states: dict[str, JobState | ForgeError] = {}
        for backend in {each.backend for each in tickets if not each.ended}:
            jobs = [each.id for each in tickets if each.backend == backend and not each.ended]
            try:
                with outcomes.typed_errors(host := self.host(backend)):
                    states |= host.look(jobs)
            except ForgeError as error:
                states |= dict.fromkeys(jobs, error)
        return [self._status(each, states.get(each.id)) for each in tickets]

    def _status(self, ticket: Ticket, state: JobState | ForgeError | None) -> JobStatus:
        """`state` is None if the ledger has the job's end, and an error if its host could not be asked."""
        status = JobStatus(
            id=ticket.id,
            backend=ticket.backend,
            task=ticket.task,
            created=ticket.created,
            command=ticket.command.arguments if ticket.command else None,
            state="unknown",
            collected=ticket.ended,
            attended=self.attended(ticket),
        )
        if isinstance(state, ForgeError):
            return replace(status, failure=str(state))
        if origin := outcomes.origin_of(state) if state else ticket.origin:
            status = replace(status, host=origin.host, gpu_uuid=origin.gpu_uuid)
        if state is None:
            return _ended(status, ticket.kind, ticket.failure)
        status, end, beat = replace(status, slurm_id=state.slurm_id), state.end, state.heartbeat
        # Until its client has sent it, a job looks like one that was lost.
        if end and not (end.unrecorded and end.kind == "lost" and beat is None and status.attended):
            return _ended(status, end.kind, end.failure)
        if beat is None or state.queue:
            return replace(status, state="queued" if state.queue else "starting", stage=state.queue)
        return replace(
            status,
            state="waiting" if beat.waiting else "running",
            stage=beat.stage,
            heartbeat_age_s=max(0.0, state.now - beat.at),
            progress_age_s=max(0.0, state.now - beat.progress_at),
            computing=beat.computing,
        )


def _ended(status: JobStatus, kind: str | None, failure: str | None) -> JobStatus:
    state = {None: "done", "cancelled": "cancelled"}.get(kind, "failed")
    return replace(status, state=state, failure_kind=kind, failure=failure)
