"""Run the jobs that check and time a card's references."""

from collections.abc import Sequence
from dataclasses import dataclass

from forgekernel.archive.records import Reading, Unavailable
from forgekernel.cards import Card, Reference, Workload
from forgekernel.errors import JobFailed, WrongReferenceError
from forgekernel.submit import Outcome, WorkerJob
from forgekernel.worker.protocol.requests import MeasureRequest, MeasureResult
from forgekernel.workflows.baseline import runs
from forgekernel.workflows.common.context import Context, Place, new_seed, place_of
from forgekernel.workflows.common.readings import reading_from

# A reference that takes this many times as long as the best cannot become the target by being measured again.
_FAR_SLOWER = 2.0


@dataclass(frozen=True)
class Measured:
    job: str
    sendings: int
    place: Place
    foreign_processes: int
    result: MeasureResult
    readings: list[Reading]
    # Those that it was asked to measure.
    references: list[str]


class _WrongOptional(Exception):
    def __init__(self, entry: Unavailable) -> None:
        self.entry = entry


def measure(
    context: Context,
    references: dict[str, Reference],
    workloads: Sequence[Workload],
    repeat: int,
    unavailable: list[Unavailable],
) -> tuple[list[tuple[Measured, int]], list[str], list[Unavailable]]:
    """Return each run with its number of tries, the notes, and `unavailable` with the references that were wrong.

    When an optional reference is wrong, all runs start again without it, so that none of them keeps its readings.
    """
    if all(each.table.approximate for each in references.values()):
        raise _nothing_ran(unavailable, *context.machine_notes())
    together = []
    if context.backend.queues:
        requests = [_request(context, references, workloads, number) for number in range(1, repeat + 1)]
        jobs = [WorkerJob(request, context.options.timeout_s) for request in requests]
        together = context.backend.run_all(jobs, context.progress)
        for request, outcome in zip(requests, together, strict=True):
            context.note_duration(request, outcome)
    ready, remaining = dict(enumerate(together, 1)), references

    def run_once(number: int, label: str) -> Measured:
        nonlocal remaining
        run = _run_once(context, remaining, workloads, unavailable, ready.pop(number, None), number, label)
        if number == 1 and not (together or run.place["contended"]):
            slow = {each.reference for each in far_slower(run.readings)}
            remaining = {name: each for name, each in references.items() if name not in slow}
        return run

    try:
        measured, notes = runs.repeated(run_once, repeat)
    except _WrongOptional as wrong:
        others = {name: each for name, each in references.items() if name != wrong.entry.reference}
        return measure(context, others, workloads, repeat, [*unavailable, wrong.entry])
    return measured, notes, unavailable


def far_slower(readings: Sequence[Reading]) -> list[Reading]:
    """The readings of the references that are far behind on every workload, in every phase, and nowhere second."""
    contenders: set[str | None] = set()
    for case in {(each.workload, each.phase) for each in readings}:
        ranked = sorted((each for each in readings if (each.workload, each.phase) == case), key=lambda r: r.anchor_ms)
        close = [each for each in ranked if each.anchor_ms < _FAR_SLOWER * ranked[0].anchor_ms]
        contenders.update(each.reference for each in (*ranked[:2], *close))
    return [each for each in readings if each.reference not in contenders]


def _request(
    context: Context, references: dict[str, Reference], workloads: Sequence[Workload], number: int
) -> MeasureRequest:
    """Every run checks the shapes that it times. The other shapes and the sustained blocks are needed only once."""
    return MeasureRequest(
        **context.card_fields(workloads, new_seed()),
        references={name: each.implementation for name, each in references.items()},
        phases=list(context.card.phases),
        checks=context.card.checks_for(workloads) if number == 1 else [],
        sustained_phase=context.card.phase if number == 1 and workloads[0].device == "cuda" else None,
        approximate=[name for name, each in references.items() if each.table.approximate],
        optional=[name for name, each in references.items() if each.table.optional],
        variables=sorted({name for each in context.card.references.values() for name in each.table.environment}),
    )


def _run_once(
    context: Context,
    references: dict[str, Reference],
    workloads: Sequence[Workload],
    unavailable: list[Unavailable],
    ready: Outcome | None,
    number: int,
    label: str,
) -> Measured:
    request = _request(context, references, workloads, number)
    outcome = ready or context.run_request(request, label)
    result = context.result_of(request, outcome)
    if wrong := result.wrong:
        where = f" on {wrong.workload}" if wrong.workload else ""
        what = f"{where} (seed {outcome.seed}). {' '.join(wrong.finding.reasons)}"
        if references[wrong.reference].table.optional:
            state = "crashed" if wrong.finding.verdict == "error" else f"is {wrong.finding.verdict}"
            remedy = (
                f"Try another version of it, or measure again with `forge {context.operator.name} baseline --force`."
            )
            raise _WrongOptional(Unavailable(wrong.reference, None, f"It {state}{what}", remedy, wrong=True))
        raise WrongReferenceError(
            f"Nothing was archived: the reference {wrong.reference} is {wrong.finding.verdict}{what} "
            "Fix it or the card's oracle, or "
            f"name the others in `forge {context.operator.name} baseline --ref`.",
            reference=wrong.reference,
        )
    if not result.readings:
        raise _nothing_ran(unavailable + failed_to_run(context.card, result))
    readings = [reading_from(each, request.hardware) for each in result.readings]
    foreign = max(result.foreign_processes, outcome.origin.foreign_processes if outcome.origin else 0)
    place = place_of(outcome.origin, foreign)
    return Measured(outcome.job_id, outcome.attempts, place, foreign, result, readings, list(references))


def failed_to_run(card: Card, result: MeasureResult) -> list[Unavailable]:
    def remedy(reference: str, workload: str | None) -> str | None:
        # Many libraries lack an option, and installing them again would not help.
        if workload and card.file.options and card.sets_options(card.workload(workload.partition("/")[0])):
            return None
        return card.references[reference].table.remedy or "Run `check` on its file to see the traceback."

    return [
        Unavailable(each.reference, each.workload, each.reason, remedy(each.reference, each.workload))
        for each in result.unavailable
    ]


def _nothing_ran(unavailable: list[Unavailable], *notes: str) -> JobFailed:
    lines = dict.fromkeys(f"  {each.reference}: {each.reason} {each.remedy or ''}".rstrip() for each in unavailable)
    return JobFailed("\n".join(["No reference can run here, so nothing was archived.", *lines, *notes]))
