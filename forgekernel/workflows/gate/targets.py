"""Find each workload's target in this machine's baselines, and measure a baseline where there is none."""

from collections.abc import Sequence
from dataclasses import dataclass

from forgekernel.archive.records import Baseline, Sustained, fastest
from forgekernel.cards import Workload
from forgekernel.errors import NoMeasurementError, RefusedError
from forgekernel.worker.protocol.cards import Side
from forgekernel.worker.protocol.gate import ArchivedTimes
from forgekernel.workflows.baseline import runs
from forgekernel.workflows.baseline.from_card import archive_references
from forgekernel.workflows.common import lookup
from forgekernel.workflows.common.context import Context

# Each GPU meets its power cap at another clock, and so does one GPU as it warms.
SUSTAINED_SPREAD = 0.05
# The least that `--frozen` allows for the difference between one job and another.
_LEAST_SPREAD = {"busy": 0.01, "call": 0.10, "pipelined": 0.10}


@dataclass(frozen=True)
class ArchivedTargets:
    """Each of these mappings is by workload."""

    sides: dict[str, Side]
    # Empty unless the archived times are to stand in for the references.
    frozen: dict[str, ArchivedTimes]
    baselines: dict[str, Baseline]
    notes: list[str]


def archived_targets(
    context: Context, workloads: Sequence[Workload], phase: str, *, frozen: bool, sustained: bool
) -> ArchivedTargets:
    baselines, notes = find_baselines(context, workloads, measure=not frozen)
    if frozen and sustained:
        require_sustained(context, baselines, phase)
    names = {workload: str(fastest(each.readings, workload, phase).reference) for workload, each in baselines.items()}
    sides = {workload: reference_as_target(context, name) for workload, name in names.items()}
    times = {workload: _archived_times(each, workload, phase) for workload, each in baselines.items() if frozen}
    return ArchivedTargets(sides, times, baselines, notes)


def reference_as_target(context: Context, name: str) -> Side:
    return Side(name, context.card.references[name].implementation, "target")


def find_baselines(
    context: Context, workloads: Sequence[Workload], *, measure: bool
) -> tuple[dict[str, Baseline], list[str]]:
    """The record that names each workload's target, and notes on the records that were passed over or made."""
    found = lookup.entries(context, workloads)
    targets, notes = lookup.targets(found, workloads), lookup.misfit_notes(found, workloads)
    if lacking := [workload for workload in workloads if workload.name not in targets]:
        names = ", ".join(workload.name for workload in lacking)
        if not measure:
            remedy = f"Measure one with `forge {context.operator.name} baseline`."
            raise RefusedError(" ".join([f"This machine has no baseline of the card for {names}.", *notes, remedy]))
        entry = archive_references(context, context.card.references, lacking)
        targets |= lookup.targets([entry], lacking)
        notes.append(f"This machine had no baseline for {names}, so one was measured and archived: {entry.path}")
        if len(targets) < len(workloads):
            raise NoMeasurementError(" ".join([*entry.baseline.notes, "Name the others with --workload."]))
    baselines = {workload.name: targets[workload.name].baseline for workload in workloads}
    return baselines, notes + _unavailable_notes(context, baselines, workloads[0].device)


def _unavailable_notes(context: Context, baselines: dict[str, Baseline], device: str) -> list[str]:
    """A reference that the baseline lacks may be the fastest, so every gate against that baseline says so."""
    elsewhere = {name for name, each in context.card.references.items() if each.table.device not in (None, device)}
    notes = (
        f"The baseline lacks {each.reference}{f' on {each.workload}' if each.workload else ''}: {each.reason}"
        for name, baseline in baselines.items()
        for each in baseline.unavailable
        if each.workload in (None, name) and each.reference not in elsewhere
    )
    return list(dict.fromkeys(notes))


def require_sustained(context: Context, baselines: dict[str, Baseline], phase: str) -> None:
    if lacking := [name for name, baseline in baselines.items() if not sustained_target(baseline, name, phase)]:
        raise RefusedError(
            f"The baseline has no sustained reading of {', '.join(lacking)} in this phase. Drop --frozen, or measure "
            f"the card's own phase again with `forge {context.operator.name} baseline --force`."
        )


def sustained_target(baseline: Baseline, workload: str, phase: str) -> Sustained | None:
    name = str(fastest(baseline.readings, workload, phase).reference)
    return baseline.sustained.get(workload, {}).get(name) if phase == baseline.phase else None


def _archived_times(baseline: Baseline, workload: str, phase: str) -> ArchivedTimes:
    winners = [fastest(run.readings, workload, phase).windows for run in baseline.runs]
    spreads = {
        window: max(least, runs.spread_of([each for run in winners if (each := run[window])]) or 0.0)
        for window, least in _LEAST_SPREAD.items()
    }
    windows = dict(fastest(baseline.readings, workload, phase).windows)
    if sustained := sustained_target(baseline, workload, phase):
        windows["sustained"] = sustained.ms
    return ArchivedTimes(windows, spreads | {"sustained": SUSTAINED_SPREAD})
