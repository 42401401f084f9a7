"""Find the archived baselines that apply to this machine."""

import functools
from collections.abc import Sequence

from msgspec.structs import replace

from forgekernel import invocation
from forgekernel.archive import matching, precedence, store
from forgekernel.archive.records import Baseline, Role
from forgekernel.cards import Card, Workload
from forgekernel.errors import UsageError
from forgekernel.results import ArchiveEntry
from forgekernel.workflows.common.context import Context, Options
from forgekernel.workspace import Workspace


def entries(context: Context, workloads: Sequence[Workload] | None = None) -> list[ArchiveEntry]:
    """List every record in order of preference as a target: `architecture` before `library`, then by `precedence`."""
    definitions = {}
    if context.operator.card_folder:
        relevant = context.card.workloads.values() if workloads is None else workloads
        definitions = {workload.name: context.card.definition(workload) for workload in relevant}
    environment, available = functools.cache(context.environment), functools.cache(context.available_references)
    found = []
    for stored in store.read_all(context.operator):
        baseline = stored.baseline
        here = environment(baseline.environment.device if baseline.source == "card" else None)
        differences = matching.differences(baseline, here, definitions)
        if baseline.source == "card" and context.operator.card_folder and baseline.hardware == here.hardware:
            differences += matching.newly_available(baseline, available(here.device), context.card.file.trusted)
        found.append(ArchiveEntry(baseline, str(stored.path), differences))
    return sorted(precedence.in_order(found), key=lambda entry: entry.baseline.role != "architecture")


def is_own(context: Context, entry: ArchiveEntry, role: Role) -> bool:
    """Whether the record is in the workspace and applies here. One that ships with forge never blocks a new one."""
    in_workspace = entry.path.startswith(f"{context.operator.archive_folder}/")
    being_collected = any(invocation.is_collecting(run.job) for run in entry.baseline.runs)
    return in_workspace and entry.baseline.role == role and not entry.differences and not being_collected


def targets(found: Sequence[ArchiveEntry], workloads: Sequence[Workload]) -> dict[str, ArchiveEntry]:
    """The record that fixes each workload's target, for those that have one."""
    current = [entry for entry in reversed(found) if not entry.differences]
    return {each.name: entry for each in workloads for entry in current if each.name in entry.baseline.definitions}


def describe_misfit(entry: ArchiveEntry) -> str:
    baseline = entry.baseline
    kind = "foreign" if entry.differences[0].startswith("hardware") else "stale"
    return f"The {baseline.role} baseline of {baseline.created[:10]} is {kind}: {'; '.join(entry.differences)}."


def misfit_notes(found: Sequence[ArchiveEntry], workloads: Sequence[Workload]) -> list[str]:
    """Name each record that would have been a target on another machine, or before something changed."""
    notes = []
    for workload in workloads:
        covering = [entry for entry in found if workload.name in entry.baseline.definitions]
        for role in ("architecture", "library"):
            of_role = [entry for entry in covering if entry.baseline.role == role]
            if any(not entry.differences for entry in of_role):
                break
            notes += [describe_misfit(entry) for entry in of_role[:1]]
    return list(dict.fromkeys(notes))


def list_baselines(op: str, *, workloads: Sequence[str] = (), options: Options | None = None) -> list[ArchiveEntry]:
    """Every record of `op`, or those of some workloads. The first with no `differences` is this machine's target."""
    context = Context(op, options)
    if workloads:
        chosen = context.card.matching_workloads(workloads)
        found = [
            each for each in entries(context, chosen) if any(one.name in each.baseline.definitions for one in chosen)
        ]
    else:
        found = entries(context)
    notes = context.machine_notes() + _known_faults(context) if found else []
    rivals = precedence.Rivals(found)
    return [_with_notes(each, rivals.slower_notes(each) + notes) for each in found]


def workload_names(op: str, patterns: Sequence[str]) -> list[str]:
    return [each.name for each in Card(Workspace.find().operator(op)).matching_workloads(patterns)] if patterns else []


def _with_notes(entry: ArchiveEntry, notes: list[str]) -> ArchiveEntry:
    return replace(entry, baseline=replace(entry.baseline, notes=entry.baseline.notes + notes))


def notes_on_new_record(context: Context, baseline: Baseline) -> list[str]:
    """Say whether a record that has just been archived is slower than another with the same key."""
    try:
        found = entries(context)
    except UsageError as error:
        return [f"It could not be compared with the rest of the archive. {error}"]
    own = (each for each in found if each.baseline.created == baseline.created)
    rivals = precedence.Rivals(found)
    return [note for entry in own for note in rivals.slower_notes(entry)]


def _known_faults(context: Context) -> list[str]:
    references = context.card.references if context.operator.card_folder else {}
    return [
        f"{name} is wrong in these scenarios, which its card waives: {', '.join(each.table.waive)}."
        for name, each in references.items()
        if each.table.waive
    ]


def in_force(
    found: Sequence[ArchiveEntry],
    *,
    role: str | None = None,
    workloads: Sequence[str] = (),
    shape: str | None = None,
    hardware: str | None = None,
) -> list[ArchiveEntry]:
    """This machine's records that no newer one has wholly replaced, narrowed by what is given."""
    shown = []
    taken: set[tuple[str, str | None, str | None]] = set()
    for entry in found:
        baseline = entry.baseline
        covered: list[str | None] = [*baseline.definitions] or [baseline.shape]
        subjects = [name for name in covered if name in workloads or not workloads]
        claims = {(baseline.role, baseline.hardware, subject) for subject in subjects}
        wanted = role in (None, baseline.role) and shape in (None, baseline.shape)
        wanted &= hardware is None or matching.same_hardware(hardware, baseline.hardware or "")
        if wanted and not entry.differences and not claims <= taken:
            shown.append(entry)
            taken |= claims
    return shown
