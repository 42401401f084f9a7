"""What every workflow starts from: the operator, the backend and the machine behind it."""

import datetime
import functools
import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from forgekernel import durations, invocation, worker
from forgekernel.archive.records import Environment
from forgekernel.cards import Card, Device, Workload
from forgekernel.errors import JobFailed, RefusedError, UsageError
from forgekernel.submit import Job, Origin, Outcome, Progress, ShellJob, WorkerJob, open_backend
from forgekernel.util.limits import DEFAULT_TIMEOUT_S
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


def with_origin(result: dict[str, Any], origin: Origin | None) -> dict[str, Any]:
    """Adds `origin`: the `host`, `gpu_uuid`, `driver` and `contended` that a run or a verdict records."""
    if origin is None:
        return result
    foreign = max(origin.foreign_processes, result.get("foreign_processes", 0))
    place = {"host": origin.host, "gpu_uuid": origin.gpu_uuid, "driver": origin.driver, "contended": foreign > 0}
    return {"origin": place} | result | {"foreign_processes": foreign}


class Context:
    def __init__(self, op: str, options: Options | None) -> None:
        self.options = options or Options()
        require_positive("--timeout", self.options.timeout_s)
        self.workspace = Workspace.find(self.options.workspace)
        self.operator = self.workspace.operator(op)
        self.backend = open_backend(self.workspace, self.options.backend)
        self.progress: Progress = self.options.progress or (lambda stage: None)

    @functools.cached_property
    def card(self) -> Card:
        return Card(self.operator)

    @property
    def packages(self) -> list[str]:
        references = self.card.references.values() if self.operator.card_folder else ()
        return [each.table.package for each in references if each.table.package]

    @functools.cached_property
    def _machine(self) -> dict[str, Any]:
        probe = WorkerJob({"task": "probe", "packages": self.packages}, _PROBE_TIMEOUT_S)
        return self.backend.known_machine(self.packages) or self.result_of(self.backend.run(probe, self.progress))

    @property
    def knows_machine(self) -> bool:
        """False if `environment`, `workloads` and their like would have to queue a job to look at it."""
        return not self.backend.queues or self.backend.known_machine(self.packages) is not None

    def machine_notes(self) -> list[str]:
        """For a command that runs no job, so that nothing checks what is remembered of a cluster's nodes."""
        if "seen" not in self._machine:
            return []
        host, seen = self._machine["host"], self._machine["seen"]
        again = f"`forge doctor --backend {self.backend.name}` looks again."
        return [f"The cluster is taken to be as a job found its node {host} at {seen}. {again}"]

    @property
    def has_gpu(self) -> bool:
        """Whether there is one that the backend's torch can use."""
        return bool(self._machine["gpu"] and self._machine["cuda"])

    def is_installed(self, package: str) -> bool:
        return self._machine["packages"][package] is not None

    def environment(self, device: Device | None = None) -> Environment:
        """As a step on `device` meets it. A bench script may use the GPU whether or not torch can."""
        machine = self._machine
        on_gpu = bool(machine["gpu"]) and device != "cpu"
        references = {}
        for name, reference in self.card.references.items() if device and self.operator.card_folder else ():
            if reference.table.device in (None, device):
                package = reference.table.package
                library = f"{machine['packages'][package] or 'not installed'}, " if package else ""
                references[name] = f"{library}file {reference.digest()}"
        gpu_only: dict[str, Any] = {
            key: machine[key] if on_gpu else None for key in ("driver", "cuda", "triton", "gpu_uuid")
        }
        return Environment(
            device="cuda" if on_gpu else "cpu",
            hardware=machine["gpu"] if on_gpu else f"CPU: {machine['cpu']}",
            timing_method=worker.TIMING_METHOD,
            references=references,
            **{key: machine[key] for key in ("torch", "python", "host")},
            **gpu_only,
        )

    def workloads(self, names: Sequence[str]) -> list[Workload]:
        if self._machine["torch"] is None:
            lack = f"The Python of the backend {self.backend.name} has no torch. Install torch 2.11 or later."
            raise UsageError(" ".join([lack, *self.machine_notes()]))
        fault = self._machine["cuda"] and self._machine.get("driver_fault")
        chosen = self.card.select_workloads(names, has_gpu=self.has_gpu or bool(fault))
        if fault and chosen[0].device == "cuda":
            # The CPU's workloads would pass in their place.
            raise RefusedError(" ".join([failures.of_the_driver(fault), *self.machine_notes()]))
        return chosen

    def absent(self, modules: Sequence[str]) -> list[str]:
        """Those that the backend's Python does not find, as far as that can be told without queueing a job."""
        machine = None if self.backend.queues or not modules else self.backend.known_machine([*self.packages, *modules])
        return [name for name in modules if machine and machine["packages"][name] is None]

    def cache_file(self, device: str) -> Path | None:
        cache = self.workspace.cache_file(self.backend.name) if device == "cuda" else None
        if cache and not cache.is_file():
            raise UsageError(f"forge.toml names the cache {cache}, which is no file. Make it with `forge warmup`.")
        return cache

    def worker_job(self, task: str, workloads: Sequence[Workload], **request: Any) -> WorkerJob:
        environment = self.environment(workloads[0].device)
        request |= {
            "task": task,
            "card": self.card.for_worker(),
            "workloads": workloads,
            "device": environment.device,
            "hardware": environment.hardware,
            "gpu_uuid": environment.gpu_uuid,
        }
        if cache := self.cache_file(environment.device):
            request["cache_file"] = str(cache)
        return WorkerJob(request, self.options.timeout_s)

    def run_worker(
        self, task: str, workloads: Sequence[Workload], label: str, **request: Any
    ) -> tuple[str, dict[str, Any]]:
        """The job's id and its result."""
        outcome = self.run_job(self.worker_job(task, workloads, **request), label)
        return outcome.job_id, self.result_of(outcome)

    def run_job(self, job: Job, label: str) -> Outcome:
        self.progress(label)
        outcome = self.backend.run(job, lambda stage: self.progress(f"{label}: {stage}"))
        self.note_duration(job, outcome)
        return outcome

    def note_duration(self, job: Job, outcome: Outcome) -> None:
        """For `--dry-run`. A job that a failure cut short says nothing of how long one takes."""
        if outcome.failure or any((outcome.result or {}).get(key) for key in ("failure", "finding", "wrong")):
            return
        if isinstance(job, WorkerJob):
            request = job.request
            trial = "sustained" if request.get("sustained_sampling") else "gate" if request.get("targets") else "check"
            kind = trial if request["task"] == "trial" else request["task"]
            work = [(kind, [each.name for each in request["workloads"]], outcome.seconds)]
        elif isinstance(job.command, str):
            work = [(durations.script_kind(job.command), [], outcome.seconds)]
        else:
            work = [
                (durations.script_kind(job.command[name]), [], part.seconds) for name, part in outcome.parts.items()
            ]
        for kind, names, seconds in work:
            durations.record(
                self.workspace, durations.Work(self.operator.name, self.backend.name, kind, names), seconds
            )

    def result_of(self, outcome: Outcome) -> dict[str, Any]:
        """With the `origin` and the `seed` of the job that ran."""
        if outcome.result and outcome.result.get("of_card"):
            raise UsageError(f"Fix the card in {self.operator.card_folder}. {outcome.result['failure']}")
        return {"seed": outcome.seed} | with_origin(failures.result_of(outcome, self.backend.name), outcome.origin)

    def run_shell(self, command: str | Mapping[str, str], label: str) -> Outcome:
        """Only a failure of the command itself is returned. One of the backend is raised."""
        self.environment()  # so that the job goes to a machine like the one that the records name
        outcome = self.run_job(ShellJob(command, self.options.timeout_s), label)
        if outcome.kind not in (None, "failed", "timeout", "too_much_output"):
            raise failures.error_of(outcome, self.backend.name)
        return outcome

    def provenance(self) -> dict[str, Any]:
        """The fields that every new record takes from here and now."""
        current = invocation.current()
        commit = current.commit if current and current.earlier else self.workspace.commit()
        created = datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")
        return {"op": self.operator.name, "created": created, "commit": commit}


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
