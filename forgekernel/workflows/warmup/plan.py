"""Choose the references that a warm-up runs, and their shapes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from forgekernel.cards import Card, DeviceName, Workload
from forgekernel.errors import UsageError
from forgekernel.util import config_files
from forgekernel.worker.protocol.caches import WarmupGroup
from forgekernel.worker.protocol.machine import Machine
from forgekernel.workflows.warmup.records import Group, Skipped
from forgekernel.workspace import Workspace


@dataclass
class Plan:
    device: DeviceName
    groups: list[Group] = field(default_factory=list)
    # What the worker is told of each group.
    for_worker: list[WarmupGroup] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    unavailable: list[Skipped] = field(default_factory=list)


def cards(workspace: Workspace, ops: Sequence[str], workloads: Sequence[str], references: Sequence[str]) -> list[Card]:
    """Load the operators' cards. Each named workload or reference must exist in at least one of them."""
    found = [Card(operator) for operator in workspace.operators(ops) if ops or operator.card_folder]
    for kind, names, known in (
        ("workload", workloads, {name for card in found for name in card.workloads}),
        ("reference", references, {name for card in found for name in card.references}),
    ):
        for name in names:
            if name not in known:
                hint = config_files.suggestion(name, sorted(known))
                raise UsageError(f"There is no {kind} {name!r} in {', '.join(card.op for card in found)}. {hint}")
    return found


def packages(found: Sequence[Card]) -> list[str]:
    return sorted({each.table.package for card in found for each in card.references.values() if each.table.package})


def plan(
    found: Sequence[Card],
    workloads: Sequence[str],
    references: Sequence[str],
    machine: Machine,
    *,
    every_card: bool,
) -> Plan:
    if machine.torch is None:
        raise UsageError("The backend's Python has no torch. Install torch 2.11 or later.")
    has_gpu = machine.has_gpu
    chosen = {card: _workloads(card, workloads, has_gpu, every_card) for card in found}
    devices = {workload.device for selected in chosen.values() for workload in selected}
    if len(devices) > 1:
        raise UsageError("CPU and GPU workloads cannot share a cache. Give each kind a command of its own.")
    planned = Plan(devices.pop() if devices else "cpu")
    pairs = [(card, name) for card in found for name in card.references if not references or name in references]
    # Libraries have the most to compile, so they start first.
    for card, name in sorted(pairs, key=lambda pair: pair[0].references[pair[1]].table.package is None):
        table = card.references[name].table
        if not chosen[card]:
            if not workloads:
                planned.unavailable.append(Skipped(card.op, name, "Its card has no workload for this device.", None))
        elif table.device not in (None, planned.device):
            need = "a CUDA GPU" if table.device == "cuda" else "the CPU"
            planned.unavailable.append(Skipped(card.op, name, f"It runs only on {need}.", None))
        elif table.package and machine.packages[table.package] is None:
            planned.unavailable.append(Skipped(card.op, name, f"{table.package} is not installed.", table.remedy))
        else:
            _add(planned, card, name, chosen[card])
    if not planned.groups:
        reasons = (f"{each.op} {each.reference}: {each.reason} {each.remedy or ''}" for each in planned.unavailable)
        raise UsageError("\n".join(["None of the chosen references runs here on the chosen workloads.", *reasons]))
    return planned


def _workloads(card: Card, names: Sequence[str], has_gpu: bool, every_card: bool) -> list[Workload]:
    if names:
        own = [name for name in names if name in card.workloads]
        return card.select_workloads(own, has_gpu=has_gpu) if own else []
    if every_card:
        return [each for each in card.workloads.values() if each.device == ("cuda" if has_gpu else "cpu")]
    return card.select_workloads((), has_gpu=has_gpu)


def _add(planned: Plan, card: Card, name: str, timed: list[Workload]) -> None:
    # An autotuner keeps its first choice for all shapes with the same key, so the timed ones come before the checks.
    shapes, reference = [*timed, *card.checks_for(timed)], card.references[name]
    planned.groups.append(Group(card.op, name, [f"{each.name} {phase}" for each in shapes for phase in card.phases]))
    planned.for_worker.append(
        WarmupGroup(
            name=f"{card.op} {name}",
            card=card.for_worker(),
            implementation=reference.implementation,
            workloads=shapes,
            phases=list(card.phases),
        )
    )
    if reference.table.package and reference.table.package not in planned.packages:
        planned.packages.append(reference.table.package)
