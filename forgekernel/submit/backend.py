"""Send jobs, wait for them, and send lost ones again, in the same way on every kind of host."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence

from forgekernel import invocation
from forgekernel.errors import JobFailed, RefusedError, UsageError
from forgekernel.submit import ledger, outcomes, specs
from forgekernel.submit.conversation import Exchange
from forgekernel.submit.host import Disconnected, Host
from forgekernel.submit.interface import Job, Outcome, Progress, ShellJob, WorkerJob
from forgekernel.submit.shipping import Shipper
from forgekernel.util.limits import KEEP_JOBS_DAYS
from forgekernel.worker.protocol.agent import JobState
from forgekernel.worker.protocol.doctor import InstallRequest
from forgekernel.worker.protocol.jobs import End
from forgekernel.worker.protocol.machine import Machine
from forgekernel.worker.protocol.requests import ProbeRequest

SENDINGS = 3
_LOOK_S = 0.25


class HostBackend:
    def __init__(self, host: Host) -> None:
        host.require_own_keys()
        self.name, self.queues, self.redactor = host.name, host.queues, host.redactor
        self._host, self._ledger, self._shipper = host, ledger.Ledger(host.workspace), Shipper(host)
        # The machine as the last probe described it.
        self._machine: Machine | None = None

    def validate(self) -> None:
        with outcomes.typed_errors(self._host):
            self._host.validate()
        self.known_machine(list(self._machine.packages) if self._machine else [])

    def known_machine(self, packages: Sequence[str]) -> Machine | None:
        with outcomes.typed_errors(self._host):
            answer = self._host.describe(packages)
        if isinstance(answer, End):
            message = self.redactor.hide_in_text(f"The backend {self.name} {answer.failure}.")
            if answer.kind == "misconfigured":
                raise UsageError(message)
            raise JobFailed(message, retryable=False, kind=answer.kind)
        self._machine = answer or self._machine
        return answer

    def run(self, job: Job, progress: Progress) -> Outcome:
        if isinstance(job, ShellJob) or not isinstance(job.request, ProbeRequest):
            return self.run_all([job], progress)[0]
        if not self.queues and (machine := self.known_machine(job.request.packages)):
            return Outcome("probe", None, False, b"", "", machine)
        outcome = self.run_all([job], lambda stage: progress(f"looking at the backend's machine: {stage}"))[0]
        if isinstance(outcome.result, Machine):
            self._machine = outcome.result
            self._host.remember(outcome.result)
        return outcome

    def run_all(
        self, jobs: Sequence[Job], progress: Progress, finished: Callable[[int, Outcome], None] | None = None
    ) -> list[Outcome]:
        unsent, sent = collections.deque(range(len(jobs))), collections.Counter[int]()
        done: dict[int, Outcome] = {}
        width = self._width(jobs)
        with self._ending_what_is_left() as active, outcomes.typed_errors(self._host):
            while unsent or active:
                batch = [unsent.popleft() for _ in range(min(len(unsent), width - len(active)))]
                sent.update(batch)
                self._send({index: jobs[index] for index in batch}, active, progress)
                stage = None
                for job_id, state in self._host.look(list(active), _LOOK_S).items():
                    if state.end is None:
                        stage = stage or outcomes.stage_of(state)
                        continue
                    outcome = self._finish(job_id, jobs[active[job_id]], state)
                    index = active.pop(job_id)
                    if outcome.kind in outcomes.RESENT and sent[index] < SENDINGS:
                        progress(f"job {job_id} {outcome.failure}; sending it again")
                        unsent.appendleft(index)
                    else:
                        done[index] = dataclasses.replace(outcome, attempts=sent[index])
                        if finished:
                            finished(index, done[index])
                if stage:
                    progress(stage if len(jobs) == 1 else f"{len(done)} of {len(jobs)} jobs done; {stage}")
        return [done[index] for index in range(len(jobs))]

    @contextlib.contextmanager
    def converse(self, job: WorkerJob, progress: Progress) -> Iterator[Exchange]:
        with self._ending_what_is_left() as active:
            with outcomes.typed_errors(self._host):
                self._send({0: job}, active, progress, stays=True)
            (job_id,) = active

            def finish(state: JobState) -> Outcome:
                outcome = self._finish(job_id, job, state)
                active.clear()
                return dataclasses.replace(outcome, retryable=outcome.retryable or outcome.kind in outcomes.RESENT)

            with Exchange(job_id, job, self._host, progress, finish) as exchange:
                yield exchange

    def _width(self, jobs: Sequence[Job]) -> int:
        if self.queues or len(jobs) < 2:
            return len(jobs)
        machine = self._machine or self.known_machine([])
        return max(1, len(machine.interchangeable_gpus)) if machine and all(map(specs.takes_gpu, jobs)) else 1

    @contextlib.contextmanager
    def _ending_what_is_left(self) -> Iterator[dict[str, int]]:
        """Yield the running jobs, as their index by id, and cancel those that remain on exit.

        Jobs on a host that cannot be reached are left running, to be collected later.
        """
        active: dict[str, int] = {}
        try:
            yield active
        except Disconnected as failure:
            if not active:
                raise
            left, *_ = active
            active.clear()
            raise Disconnected(
                f"{failure} If the job is still running, `forge jobs collect {left}` gets its result."
            ) from None
        finally:
            if active:
                with outcomes.typed_errors(self._host):
                    self._host.cancel(list(active))
                for job_id in active:
                    self._ledger.close(job_id, "cancelled", "was ended by its client")

    def _send(self, jobs: dict[int, Job], active: dict[str, int], progress: Progress, *, stays: bool = False) -> None:
        """Each job is in `active` before anything of it exists on the host, so that an interrupt misses none."""
        new: dict[str, Job] = {}
        for index, job in jobs.items():
            task, fingerprints = specs.task_of(job), specs.fingerprints(job, self.name, self._machine)
            if (job_id := None if task == ProbeRequest.task else _earlier_job(fingerprints)) is None:
                job_id = self._ledger.issue(self.name, task, fingerprints[0], stays=stays).id
                new[job_id] = job
            active[job_id] = index
        if not new:
            return
        if self._ledger.is_due_for_pruning(self.name):
            self._host.agent.prune(KEEP_JOBS_DAYS * ledger.DAY_S, [])
            self._ledger.prune(KEEP_JOBS_DAYS * ledger.DAY_S)
        shipped = {job_id: specs.request_of(job) for job_id, job in new.items() if self._host.ships(job)}
        named = specs.files_in(list(shipped.values()))
        trees = self._shipper.ship(shipped, named, progress, alone=stays) if shipped else {}
        self._host.launch(
            {
                job_id: specs.spec_of(job, self._host, self._machine, trees.get(job_id, ""), stays=stays)
                for job_id, job in new.items()
            }
        )

    def _finish(self, job_id: str, job: Job, state: JobState) -> Outcome:
        task, collect = specs.task_of(job), {} if isinstance(job, ShellJob) else job.collect
        outcome = outcomes.fetch(self._host, job_id, task, state, collect)
        self._ledger.close(job_id, outcome.kind, outcome.failure, outcome.origin)
        if task == InstallRequest.task:
            self._host.remember(None)
        elif state.end and state.end.machine:
            self._host.remember(state.end.machine)
        return outcome


def _earlier_job(fingerprints: Sequence[str]) -> str | None:
    """Under `forge jobs collect`, return the matching job that the interrupted command had already started."""
    current = invocation.current()
    if current is None or not current.earlier:
        return None
    for job_id, theirs in current.earlier.items():
        if theirs in fingerprints and job_id not in current.claimed:
            current.claimed.add(job_id)
            return job_id
    if (last := next(reversed(current.earlier))) not in current.claimed:
        raise RefusedError(
            f"The job {last} is not what its command would run now: the card, the candidate, the baseline or the "
            "machine has changed since it was sent. Undo the change and collect it again, or run the command anew."
        )
    return None
