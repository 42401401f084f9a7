"""Measure a card's references and archive the fastest run."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from forgekernel.archive import store
from forgekernel.archive.records import Approximation, Baseline, Role, Run, Sustained, fastest
from forgekernel.cards import Reference, Workload
from forgekernel.errors import NoMeasurementError, RefusedError, UsageError
from forgekernel.results import ArchiveEntry
from forgekernel.util.limits import BASELINE_RUNS
from forgekernel.workflows.baseline import card_runs, coverage, failed_references, runs
from forgekernel.workflows.common import lookup, signatures
from forgekernel.workflows.common.context import Context, Options
from forgekernel.workflows.common.readings import headline, reading_from, reading_notes


def measure_baseline(
    op: str,
    *,
    references: Sequence[str] = (),
    workloads: Sequence[str] = (),
    repeat: int = BASELINE_RUNS,
    role: Role = "library",
    force: bool = False,
    ncu: bool = True,
    options: Options | None = None,
) -> ArchiveEntry:
    """Check and time the card's references in `repeat` jobs, and archive the fastest."""
    runs.check_request(role, repeat)
    context = Context(op, options)
    chosen = context.card.select_references(references)
    selected = context.workloads(workloads)
    own = [entry for entry in lookup.entries(context, selected) if lookup.is_own(context, entry, role)]
    covering = lookup.targets(own, selected)
    if len(covering) == len(selected) and not force and not _an_import_works_again(context, covering):
        raise RefusedError(
            f"This machine has a {role} baseline of {op} already: {covering[selected[0].name].path}. "
            "See it with --show, or add a new one with --force; the old one is kept."
        )
    return archive_references(context, chosen, selected, repeat=repeat, role=role, ncu=ncu)


def _an_import_works_again(context: Context, covering: dict[str, ArchiveEntry]) -> bool:
    failed = {name: failed_references.import_failures(context, each.baseline, name) for name, each in covering.items()}
    return bool(failed_references.working_again(context, failed))


def archive_references(
    context: Context,
    references: dict[str, Reference],
    workloads: Sequence[Workload],
    *,
    repeat: int = BASELINE_RUNS,
    role: Role = "library",
    ncu: bool = True,
) -> ArchiveEntry:
    if all(each.table.approximate for each in references.values()):
        trusted = context.card.file.trusted
        raise UsageError(f"An approximate reference cannot be the target. Add an exact one, such as --ref {trusted}.")
    store.ensure_writable(context.operator)
    card, environment = context.card, context.environment(workloads[0].device)
    unavailable = [each for name in references if (each := context.obstacle(name, environment.device))]
    able = {name: each for name, each in references.items() if name not in {one.reference for one in unavailable}}
    # Taken first, so that an edit while the jobs wait or run makes the record stale.
    definitions = {each.name: card.definition(each) for each in workloads}
    digests = {name: each.digest() for name, each in references.items() if name in environment.references}
    measured, notes, unavailable = card_runs.measure(context, able, workloads, repeat, unavailable)

    # Runs are comparable only over the workloads that all of them measured.
    covered = [
        workload
        for workload in workloads
        if all(any(reading.workload == workload.name for reading in run.readings) for run, _ in measured)
    ]
    if not covered:
        raise NoMeasurementError("No workload was measured in every run. Try again, with fewer references.")
    notes += [
        f"No reference could run {each.name}, so it has no baseline." for each in workloads if each not in covered
    ]
    winners = [[fastest(run.readings, each.name, card.phase) for each in covered] for run, _ in measured]
    stored_runs = [
        Run(
            job=run.job,
            attempts=run.sendings + attempts - 1,
            readings=run.readings,
            **run.place,
            **headline(best).figures(),
        )
        for (run, attempts), best in zip(measured, winners, strict=True)
    ]
    anchors_ms = [run.ms_device or run.ms for run in stored_runs]
    index = anchors_ms.index(min(anchors_ms))
    kept, best = measured[index][0], winners[index]

    for position, workload in enumerate(covered):
        spread = runs.spread_of([run[position].anchor_ms for run in winners])
        notes += runs.spread_notes(spread, f"The runs of {workload.name}")
    notes += reading_notes(best, max(run.foreign_processes for run, _ in measured))
    if environment.device == "cpu":
        notes.append("This is CPU time on one thread. It says nothing about GPU speed or launch overhead.")

    raw = {each.workload: kept.result.readings[kept.readings.index(each)] for each in best}
    found = signatures.from_cupti(raw)
    if ncu:
        targets = {each.workload: references[str(each.reference)].implementation for each in best}
        found, remarks = signatures.take_signatures(context, covered, targets, card.phase, raw)
        notes += remarks

    failed = [each for run, _ in measured for each in card_runs.failed_to_run(card, run.result)]
    keys = {name: context.reference_key(name, digest, kept.result.variables) for name, digest in digests.items()}
    of_slow_references = [each for each in measured[0][0].readings if each.reference not in kept.references]
    baseline = Baseline(
        **context.provenance(),
        **stored_runs[index].figures(),
        **runs.headline_signature(found.get(covered[0].name)),
        role=role,
        source="card",
        ref_name=", ".join(dict.fromkeys(str(each.reference) for each in best)),
        job=kept.job,
        shape="; ".join(_shape(each) for each in covered),
        hardware=environment.hardware,
        cluster=context.backend.name,
        phase=card.phase,
        n_workloads=len(covered),
        workloads=[each.name for each in covered],
        samples_ms=[run.ms for run in stored_runs],
        spread=runs.spread_of(anchors_ms),
        notes=notes,
        unavailable=unavailable + list(dict.fromkeys(failed)),
        left_out=[name for name in context.available_references(environment.device) if name not in references],
        environment=replace(environment, references=keys),
        definitions={each.name: definitions[each.name] for each in covered},
        readings=kept.readings + of_slow_references,
        approximate=[
            Approximation(reading_from(each.reading, environment.hardware), each.error)
            for each in kept.result.approximate
        ],
        sustained=_sustained(measured, covered),
        signatures=found,
        runs=stored_runs,
    )
    eager = [each.name for each in covered if coverage.has_only_eager(card, baseline, each.name)]
    baseline = replace(baseline, notes=notes + coverage.eager_warning(card.op, eager))
    return runs.archive(context, baseline, stored_runs[index])


def _sustained(
    measured: Sequence[tuple[card_runs.Measured, int]], covered: Sequence[Workload]
) -> dict[str, dict[str, Sustained]]:
    found = {name: each for run, _ in measured for name, each in run.result.sustained.items()}
    wanted = {each.name: found[each.name] for each in covered if each.name in found}
    return msgspec.convert(wanted, dict[str, dict[str, Sustained]], from_attributes=True)


def _shape(workload: Workload) -> str:
    return " ".join(
        [f"{workload.name}:", *(f"{key}={value}" for key, value in workload.params.items()), workload.dtype]
    )
