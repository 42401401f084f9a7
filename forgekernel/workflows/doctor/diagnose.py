"""Examine a backend's host, and try the references of some operators on it. Nothing is installed."""

import dataclasses
from collections.abc import Sequence

from forgekernel import ncu
from forgekernel.cards import Card
from forgekernel.doctor.assessment import Evidence, Examined, assess, wheels_to_look_up
from forgekernel.doctor.attempts import ncu_outcome, outcome
from forgekernel.doctor.records import Diagnosis, Machine, Notice
from forgekernel.doctor.rules import rulebook
from forgekernel.errors import ForgeError, JobFailed, UsageError
from forgekernel.util.limits import REFERENCE_LIMIT_S
from forgekernel.worker.hardware.peaks import unknown_gpu_notes
from forgekernel.worker.protocol.doctor import Attempt, DiagnoseRequest, DiagnoseResult, LocateRequest, ReferenceProbe
from forgekernel.worker.protocol.requests import ProbeRequest
from forgekernel.workflows.common import failures
from forgekernel.workflows.common.context import Host, Options, require_positive

_SHORT_JOB_S = 120.0


def diagnose(
    ops: Sequence[str] = (), *, limit_s: float = REFERENCE_LIMIT_S, options: Options | None = None
) -> Diagnosis:
    """With no `ops`, every operator. `limit_s` is for each reference, and stands in for the options' timeout."""
    require_positive("--timeout", limit_s)
    host, book = Host(options), rulebook()
    cards, faults = _cards(host, ops)
    packages = sorted({each.table.package for card in cards for each in card.references.values() if each.table.package})
    probed = host.ask(ProbeRequest(packages=packages), _SHORT_JOB_S)
    has_gpu = probed.has_gpu
    planned = [_plan(card, name, has_gpu, probed.packages) for card in cards for name in card.references]
    request = DiagnoseRequest(
        device="cuda" if has_gpu else "cpu",
        gpu_uuid=probed.gpu_uuid if has_gpu else None,
        modules=[*packages, *book.modules],
        distributions=book.distributions(),
        metrics=list(ncu.METRICS),
        orders=[probe for _, probe in planned if probe],
        limit_s=limit_s,
        imports=book.builds.modules if has_gpu else [],
    )
    result, cache_faults = _run(
        host, request, _SHORT_JOB_S + limit_s * (len(request.orders) + len(request.imports) + 2)
    )
    attempts = iter(result.attempts)
    examined = [dataclasses.replace(each, attempt=next(attempts)) if probe else each for each, probe in planned]
    machine = _machine(result, has_gpu)
    faults += cache_faults + _machine_faults(machine, result.torch, max(limit_s, REFERENCE_LIMIT_S))
    if probed.driver_fault:
        faults.append(Notice("driver", "problem", failures.of_the_driver(probed.driver_fault)))
    if has_gpu and probed.sharing_fault:
        faults.append(Notice("compute-mode", "problem", probed.sharing_fault))
    evidence = Evidence(host.backend.name, machine, ncu_outcome(result.ncu), examined, limit_s, faults, result.imports)
    urls = wheels_to_look_up(evidence, book)
    published = host.ask(LocateRequest(urls=urls), _SHORT_JOB_S).published if urls else {}
    return assess(evidence, book, published)


def _cards(host: Host, ops: Sequence[str]) -> tuple[list[Card], list[Notice]]:
    cards, faults = [], []
    for operator in host.workspace.operators(ops):
        if operator.card_folder:
            try:
                cards.append(Card(operator))
            except UsageError as error:
                faults.append(Notice("broken-card", "problem", f"The card of {operator.name} is broken. {error}"))
        elif ops:
            faults.append(Notice("no-card", "note", f"{operator.name} has no card, so it has no references to try."))
    return cards, faults


def _plan(
    card: Card, name: str, has_gpu: bool, versions: dict[str, str | None]
) -> tuple[Examined, ReferenceProbe | None]:
    """The reference, and the request to try it if it can be tried."""
    reference = card.references[name]
    table = reference.table
    examined = Examined(card.op, name, table.package, table.remedy, optional=table.optional)
    devices = {each.device for each in card.workloads.values()}
    device = table.device or ("cuda" if (has_gpu and "cuda" in devices) or "cpu" not in devices else "cpu")
    if device == "cuda" and not has_gpu:
        return dataclasses.replace(examined, not_for_device="it needs a CUDA GPU"), None
    if device not in devices:
        return dataclasses.replace(examined, not_for_device=f"the card has no {device} workload"), None
    if table.package and versions[table.package] is None:
        return examined, None
    return examined, ReferenceProbe(
        card=card.for_worker(),
        implementation=reference.implementation,
        workloads=[each for each in card.workloads.values() if each.device == device],
        device=device,
        phase=card.phase,
    )


def _run(host: Host, request: DiagnoseRequest, timeout_s: float) -> tuple[DiagnoseResult, list[Notice]]:
    """Run the diagnosis with the cache that forge.toml names, as other jobs do. Report a cache that does not load."""
    cache = host.workspace.cache_file(host.backend.name) if request.device == "cuda" else None
    if cache is None:
        return host.ask(request, timeout_s), []
    cause = "That file does not exist. Make it with `forge warmup`."
    if cache.is_file():
        try:
            return host.ask(dataclasses.replace(request, cache_file=str(cache)), timeout_s), []
        except ForgeError as error:
            if isinstance(error, JobFailed) and error.kind:
                raise  # the backend failed, whatever the cache
            cause = str(error)
    fault = Notice("cache", "problem", f"Jobs fail with the cache {cache}, which forge.toml names. {cause}")
    return host.ask(request, timeout_s), [fault]


def _machine(result: DiagnoseResult, has_gpu: bool) -> Machine:
    torch = result.torch
    return Machine(
        **vars(dataclasses.replace(result.machine, gpu=torch.gpu or result.machine.gpu)),
        platform="rocm" if torch.rocm else "cuda" if has_gpu else "cpu",
        capability=torch.capability,
        rocm=torch.rocm,
        cxx11_abi=torch.cxx11_abi,
    )


def _machine_faults(machine: Machine, attempt: Attempt, limit_s: float) -> list[Notice]:
    status, reason = outcome(attempt, limit_s)
    faults = []
    if machine.torch is None:
        says = f"{machine.executable} has no torch. Install torch 2.11 or later yourself: forge never changes it."
        faults.append(Notice("torch", "problem", says))
    elif status != "ran" and (attempt.stage == "torch" or machine.platform == "cuda"):
        says = f"torch does not work here, so the rules about the GPU were not applied: {reason}"
        faults.append(Notice("torch", "problem", says))
    elif machine.gpu and machine.platform == "cpu":
        says = f"torch {machine.torch} is not built for CUDA, so the GPU is unused. Install a CUDA build yourself."
        faults.append(Notice("torch", "problem", says))
    if machine.other_processes:
        faults.append(Notice("shared-gpu", "note", "Other processes are on the GPU, and may disturb every reading."))
    if machine.gpu and machine.platform == "cuda":
        faults += [Notice("unknown-gpu", "note", says) for says in unknown_gpu_notes(machine.gpu)]
    return faults
