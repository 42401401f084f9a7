"""Find each workload's target in this machine's baselines, and measure a baseline where there is none."""

from collections.abc import Sequence
from dataclasses import dataclass

from forgekernel.archive import precedence
from forgekernel.archive.records import Baseline, Sustained, fastest
from forgekernel.cards import Workload
from forgekernel.errors import NoMeasurementError, RefusedError
from forgekernel.results import ArchiveEntry
from forgekernel.worker.protocol.cards import Side
from forgekernel.worker.protocol.gate import ArchivedTimes
from forgekernel.workflows.baseline import coverage, failed_references, runs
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
    context: Context, workloads: Sequence[Workload], phase: str, *, frozen: bool, sustained: bool, retry_all: bool
) -> ArchivedTargets:
    baselines, notes = find_baselines(context, workloads, measure=not frozen, retry_all=retry_all)
    if frozen and sustained:
        require_sustained(context, baselines, phase)
    names = {workload: str(fastest(each.readings, workload, phase).reference) for workload, each in baselines.items()}
    sides = {workload: reference_as_target(context, name) for workload, name in names.items()}
    times = {workload: _archived_times(each, workload, phase) for workload, each in baselines.items() if frozen}
    return ArchivedTargets(sides, times, baselines, notes)


def reference_as_target(context: Context, name: str) -> Side:
    return Side(name, context.card.references[name].implementation, "target")


def find_baselines(
    context: Context, workloads: Sequence[Workload], *, measure: bool, retry_all: bool = False
) -> tuple[dict[str, Baseline], list[str]]:
    """The record that names each workload's target, and notes on the records that were passed over or made."""
    found = lookup.entries(context, workloads)
    targets, notes = lookup.targets(found, workloads), lookup.misfit_notes(found, workloads)
    if measure:
        notes += _renew_incomplete(context, targets, found, retry_all=retry_all)
    if lacking := [workload for workload in workloads if workload.name not in targets]:
        names = ", ".join(workload.name for workload in lacking)
        if not measure:
            remedy = f"Measure one with `forge {context.operator.name} baseline`."
            raise RefusedError(" ".join([f"This machine has no baseline of the card for {names}.", *notes, remedy]))
        entry = archive_references(context, context.card.references, lacking)
        targets |= lookup.targets([entry], lacking)
        notes.append(f"No baseline of {names} applied to this machine, so one was measured and archived: {entry.path}")
        if len(targets) < len(workloads):
            raise NoMeasurementError(" ".join([*entry.baseline.notes, "Name the others with --workload."]))
    if not {each.path for each in targets.values()} <= {each.path for each in found}:
        found = lookup.entries(context, workloads)
    rivals = precedence.Rivals(found)
    for name, entry in targets.items():
        notes += rivals.slower_notes(entry, [name])
    baselines = {workload.name: targets[workload.name].baseline for workload in workloads}
    return baselines, notes + _coverage_notes(context, baselines, found)


def _renew_incomplete(
    context: Context, targets: dict[str, ArchiveEntry], found: Sequence[ArchiveEntry], *, retry_all: bool
) -> list[str]:
    """Replace each record of `targets` that lacks a reference which works now.

    A reference that raises in a step usually does not support that workload, and a job to try it costs seconds. So
    without `retry_all` it is tried only if it used to be the target. One whose import failed is always tried.
    """
    failed = {}
    for name, entry in targets.items():
        former = {each.reference for each in coverage.former_targets(context, found, entry.baseline, name)}
        failed[name] = [
            each.reference
            for each in failed_references.failures(context, entry.baseline, name)
            if retry_all or each.workload is None or each.reference in former
        ]
    working, notes = failed_references.working_again(context, failed), []
    for old in {targets[name].path: targets[name] for name in working}.values():
        workloads = [context.card.workload(name) for name in working if targets[name] is old]
        left_out = old.baseline.left_out or ()
        references = {name: each for name, each in context.card.references.items() if name not in left_out}
        entry = archive_references(context, references, workloads, role=old.baseline.role)
        targets |= lookup.targets([entry], workloads)
        names = ", ".join(dict.fromkeys(name for each in workloads for name in working[each.name]))
        notes.append(
            f"The baseline of {old.baseline.created[:10]} is stale: {names} failed then, and can run now. "
            f"A new one was measured and archived: {entry.path}"
        )
    return notes


def _coverage_notes(context: Context, baselines: dict[str, Baseline], found: Sequence[ArchiveEntry]) -> list[str]:
    """A reference that the baseline lacks may be the fastest, so every gate against that baseline says so."""
    notes = []
    for name, baseline in baselines.items():
        for each in coverage.untried(context, baseline, name):
            where = f" on {each.workload}" if each.workload else ""
            notes.append(f"The baseline lacks {each.reference}{where}: {each.reason} {each.remedy or ''}".rstrip())
        notes += [
            f"{each.reference} was the target of {name} on {each.seen[:10]}, and the baseline lacks it now."
            for each in coverage.former_targets(context, found, baseline, name)
        ]
    eager = [name for name, baseline in baselines.items() if coverage.has_only_eager(context.card, baseline, name)]
    return [*dict.fromkeys(notes), *coverage.eager_warning(context.operator.name, eager)]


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
