"""Give every workflow its workspace, its backend, the machine behind that, and its operator."""

import contextlib
import datetime
import functools
import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, TypeVar

from forgekernel import durations, invocation, worker
from forgekernel.archive import store
from forgekernel.archive.records import Environment, Unavailable
from forgekernel.cards import Card, DeviceName, Workload
from forgekernel.errors import JobFailed, RefusedError, UsageError
from forgekernel.submit import Job, Origin, Outcome, Progress, ShellJob, WorkerJob, open_backend
from forgekernel.util.limits import DEFAULT_TIMEOUT_S
from forgekernel.worker.protocol import tasks
from forgekernel.worker.protocol.cards import CardSpec
from forgekernel.worker.protocol.machine import Machine
from forgekernel.worker.protocol.requests import CardRequest, Failure, ProbeRequest, Request
from forgekernel.workflows.common import failures
from forgekernel.workspace import Workspace

T = TypeVar("T")

ATTEMPTS = 3
_PROBE_TIMEOUT_S = 60.0


@dataclass(frozen=True, kw_only=True)
class Options:
    """Where and how jobs run. The timeout is for each job."""

    workspace: Path | str | None = None
    backend: str = "local"
    timeout_s: float = DEFAULT_TIMEOUT_S
    progress: Progress | None = None


def require_positive(name: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise UsageError(f"{name} must be a finite number above zero, not {value}.")


def new_seed() -> int:
    return secrets.randbits(31)


class Place(TypedDict):
    """The fields of a record that say where it was measured, and whether another process was on that GPU."""

    host: str
    gpu_uuid: str | None
    driver: str | None
    contended: bool


def place_of(origin: Origin | None, foreign_processes: int = 0) -> Place:
    """The supervisor and the coordinator each look for other processes. `foreign_processes` is the latter's count."""
    assert origin is not None
    contended = bool(origin.foreign_processes or foreign_processes)
    return Place(host=origin.host, gpu_uuid=origin.gpu_uuid, driver=origin.driver, contended=contended)


class Provenance(TypedDict):
    op: str
    created: str
    commit: str | None
    earlier_records: list[str]


class CardFields(TypedDict):
    """The fields that every `CardRequest` has."""

    card: CardSpec
    workloads: list[Workload]
    seed: int
    device: DeviceName
    hardware: str
    gpu_uuid: str | None
    cache_file: str | None


class Host:
    """A backend's host, for the commands that belong to no one operator."""

    def __init__(self, options: Options | None) -> None:
        self.options = options or Options()
        require_positive("--timeout", self.options.timeout_s)
        self.workspace = Workspace.find(self.options.workspace)
        self.backend = open_backend(self.workspace, self.options.backend)
        self.progress: Progress = self.options.progress or (lambda stage: None)

    def ask(self, request: Request[T], timeout_s: float | None = None, collect: Mapping[str, Path] | None = None) -> T:
        job = WorkerJob(request, timeout_s or self.options.timeout_s, collect or {})
        return self.result_of(request, self.backend.run(job, self.progress))

    def result_of(self, request: Request[T], outcome: Outcome) -> T:
        return failures.result_of(request, outcome, self.backend.name)


class Context(Host):
    def __init__(self, op: str, options: Options | None) -> None:
        super().__init__(options)
        self.operator = self.workspace.operator(op)
        # Each workload and reference that has been tried again. The gates of a night share a context.
        self.tried_again: set[tuple[str, str]] = set()
        self._earlier_records: list[str] = []
        with contextlib.suppress(UsageError):  # A command that needs the archive reports this when it reads it.
            self._earlier_records = [path.name for path in store.files_in(self.operator.archive_folder)]

    @functools.cached_property
    def card(self) -> Card:
        return Card(self.operator)

    @property
    def packages(self) -> list[str]:
        """What the probe is asked for: each reference's package, and its environment variables as `$NAME`."""
        tables = [each.table for each in self.card.references.values()] if self.operator.card_folder else []
        variables = dict.fromkeys(f"${name}" for table in tables for name in table.environment)
        return [*(table.package for table in tables if table.package), *variables]

    @functools.cached_property
    def _machine(self) -> Machine:
        probe = ProbeRequest(packages=self.packages)
        return self.backend.known_machine(self.packages) or self.ask(probe, _PROBE_TIMEOUT_S)

    @property
    def knows_machine(self) -> bool:
        """False if `environment`, `workloads` and their like would have to queue a job to look at it."""
        return not self.backend.queues or self.backend.known_machine(self.packages) is not None

    def machine_notes(self) -> list[str]:
        """For a command that runs no job, so that nothing checks what is remembered of a cluster's nodes."""
        if self._machine.seen is None:
            return []
        host, seen = self._machine.host, self._machine.seen
        again = f"`forge doctor --backend {self.backend.name}` looks again."
        return [f"The cluster is taken to be as a job found its node {host} at {seen}. {again}"]

    @property
    def has_gpu(self) -> bool:
        """Whether there is one that the backend's torch can use."""
        return self._machine.has_gpu

    def is_installed(self, package: str) -> bool:
        return self._machine.packages[package] is not None

    def obstacle(self, name: str, device: str) -> Unavailable | None:
        """Why a reference cannot run here, as far as that can be told without running it."""
        table = self.card.references[name].table
        if table.device not in (None, device):
            need = "a CUDA GPU" if table.device == "cuda" else "the CPU"
            return Unavailable(name, None, f"It runs only on {need}.", f"Measure a workload on {need}.")
        if table.package and not self.is_installed(table.package):
            return Unavailable(name, None, f"{table.package} is not installed.", table.remedy)
        return None

    def available_references(self, device: str) -> list[str]:
        names = self.card.references if self.operator.card_folder else ()
        return [name for name in names if self.obstacle(name, device) is None]

    def reference_key(self, name: str, digest: str, variables: Mapping[str, str] | None = None) -> str:
        """All that decides what a reference runs. `variables` are those that a job saw, and by default the probe's."""
        table, found = self.card.references[name].table, self._machine.packages
        values = {each: found[f"${each}"] if variables is None else variables.get(each) for each in table.environment}
        parts = [found[table.package] or "not installed"] if table.package else []
        parts += [f"{each}={value}" for each, value in sorted(values.items()) if value is not None]
        if table.approximate:
            parts.append("approximate")
        return ", ".join([*parts, f"file {digest}"])

    def environment(self, device: DeviceName | None = None) -> Environment:
        """As a step on `device` meets it. A bench script may use the GPU whether or not torch can."""
        machine = self._machine
        on_gpu = bool(machine.gpu) and device != "cpu"
        references = {}
        for name, reference in self.card.references.items() if device and self.operator.card_folder else ():
            if reference.table.device in (None, device):
                references[name] = self.reference_key(name, reference.digest())
        return Environment(
            device="cuda" if on_gpu else "cpu",
            hardware=machine.gpu if machine.gpu and on_gpu else f"CPU: {machine.cpu}",
            timing_method=worker.TIMING_METHOD,
            references=references,
            torch=machine.torch,
            python=machine.python,
            host=machine.host,
            driver=machine.driver if on_gpu else None,
            cuda=machine.cuda if on_gpu else None,
            triton=machine.triton if on_gpu else None,
            gpu_uuid=machine.gpu_uuid if on_gpu else None,
        )

    def workloads(self, names: Sequence[str]) -> list[Workload]:
        if self._machine.torch is None:
            lack = f"The Python of the backend {self.backend.name} has no torch. Install torch 2.11 or later."
            raise UsageError(" ".join([lack, *self.machine_notes()]))
        fault = self._machine.cuda and self._machine.driver_fault
        chosen = self.card.select_workloads(names, has_gpu=self.has_gpu or bool(fault))
        if fault and chosen[0].device == "cuda":
            # The CPU's workloads would pass in their place.
            raise RefusedError(" ".join([failures.of_the_driver(fault), *self.machine_notes()]))
        return chosen

    def absent(self, modules: Sequence[str]) -> list[str]:
        """Those that the backend's Python does not find, as far as that can be told without queueing a job."""
        machine = None if self.backend.queues or not modules else self.backend.known_machine([*self.packages, *modules])
        return [name for name in modules if machine and machine.packages[name] is None]

    def cache_file(self, device: str) -> Path | None:
        cache = self.workspace.cache_file(self.backend.name) if device == "cuda" else None
        if cache and not cache.is_file():
            raise UsageError(
                f"forge.toml names the cache {cache}, but there is no such file. Make it with `forge warmup`."
            )
        return cache

    def card_fields(self, workloads: Sequence[Workload], seed: int) -> CardFields:
        environment = self.environment(workloads[0].device)
        cache = self.cache_file(environment.device)
        return CardFields(
            card=self.card.for_worker(),
            workloads=list(workloads),
            seed=seed,
            device=environment.device,
            hardware=environment.hardware,
            gpu_uuid=environment.gpu_uuid,
            cache_file=str(cache) if cache else None,
        )

    def with_estimate(self, label: str, kind: str, workloads: Sequence[Workload] = ()) -> str:
        """Add to a line of progress how long such a job has taken before, if one has run."""
        found = durations.estimate(durations.read(self.workspace), self._work(kind, [each.name for each in workloads]))
        return f"{label} (about {math.ceil(found.likely_s)} s)" if found else label

    def _run_job(self, job: Job, label: str) -> Outcome:
        self.progress(label)
        return self.backend.run(job, lambda stage: self.progress(f"{label}: {stage}"))

    def run_request(self, request: CardRequest[object], label: str) -> Outcome:
        label = self.with_estimate(label, request.task, request.workloads)
        outcome = self._run_job(WorkerJob(request, self.options.timeout_s), label)
        self.note_duration(request, outcome)
        return outcome

    def note_duration(self, request: CardRequest[object], outcome: Outcome, kind: str | None = None) -> None:
        """Keep it for `--dry-run`. A job that a failure cut short says nothing of how long one takes."""
        if not (outcome.failure or tasks.ended_early(outcome.result)):
            self._record_duration(kind or request.task, [each.name for each in request.workloads], outcome.seconds)

    def _record_duration(self, kind: str, workloads: list[str], seconds: float) -> None:
        durations.record(self.workspace, self._work(kind, workloads), seconds)

    def _work(self, kind: str, workloads: list[str]) -> durations.Work:
        return durations.Work(self.operator.name, self.backend.name, kind, workloads)

    def result_of(self, request: Request[T], outcome: Outcome) -> T:
        if isinstance(outcome.result, Failure) and outcome.result.of_card:
            names = {each.name for each in request.workloads} if isinstance(request, CardRequest) else set()
            if names <= self.card.workloads.keys():
                raise UsageError(f"Fix the card in {self.card.own_folder}. {outcome.result.failure}")
            cause = outcome.result.failure.partition("\n")[0]
            raise UsageError(
                f"{cause} Choose parameters and a dtype that the card supports, or fix it in {self.card.own_folder}."
            )
        return super().result_of(request, outcome)

    def run_shell(self, command: str | Mapping[str, str], label: str) -> Outcome:
        """Only a failure of the command itself is returned. One of the backend is raised."""
        self.environment()  # so that the job goes to a machine like the one that the records name
        if isinstance(command, str):
            label = self.with_estimate(label, durations.script_kind(command))
        outcome = self._run_job(ShellJob(command, self.options.timeout_s), label)
        if outcome.kind not in (None, "failed", "timeout", "too_much_output"):
            raise failures.error_of(outcome, self.backend.name)
        for name, part in () if outcome.failure else (outcome.parts or {"": outcome}).items():
            text = command if isinstance(command, str) else command[name]
            self._record_duration(durations.script_kind(text), [], part.seconds)
        return outcome

    def provenance(self) -> Provenance:
        """The fields that every new record takes from here and now."""
        current = invocation.current()
        commit = current.commit if current and current.earlier else self.workspace.commit()
        created = datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")
        return Provenance(op=self.operator.name, created=created, commit=commit, earlier_records=self._earlier_records)


def with_retries(attempt: Callable[[], T]) -> tuple[T, int]:
    """The result, and how many tries it took."""
    number = 1
    while True:
        try:
            return attempt(), number
        except JobFailed as failure:
            if not failure.retryable:
                raise
            if number == ATTEMPTS:
                message = f"No usable measurement in {ATTEMPTS} tries. {failure}"
                raise JobFailed(message, retryable=False, kind=failure.kind) from None
        number += 1
