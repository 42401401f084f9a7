"""Choose the reading from the timings that were found, or refuse and list the flags that would settle the choice."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from forgekernel.readers import sweeps
from forgekernel.readers.accounting import accounts, decide, possible_rivals, unexplained
from forgekernel.readers.entries import Entry, entries_of
from forgekernel.readers.labels import label_of
from forgekernel.readers.quantities import UNITS
from forgekernel.readers.reading import AmbiguousError, ScriptReading, UnreadableError
from forgekernel.readers.rivals import A_SWEEP, Tie, contenders, restore_compile_backend, results_in
from forgekernel.readers.selecting import Selector, case_terms
from forgekernel.readers.timing import Timing
from forgekernel.readers.vocabulary import PROBLEM_KEY, Statistic

PRINT_A_RESULT = 'Have the script print its result as a line such as {"median_ms": 2.36}.'
_MAX_CHOICES = 100
_MAX_ASIDES = 10
_MAX_NAMED = 8

_Choice = tuple[tuple[str, ...], str]


def choose(timings: list[Timing], select: str | None, unit: str | None, *, all_points: bool = False) -> ScriptReading:
    restore_compile_backend(timings)
    entries = entries_of(timings)
    selector = Selector(entries)
    pool = entries if select is None else selector.matches(select)
    if select and not pool and all_points and (names := choose(timings, None, unit, all_points=True).rivals):
        raise UnreadableError(f"Nothing in the output matches '{select}'. Select one of: {_some(list(names))}.")
    if not pool:
        choices = _choices(selector, [[entry] for entry in contenders(entries) + unexplained(entries)], unit)
        raise UnreadableError(_listing(f"Nothing in the output matches '{select}'.", choices))
    asides = [f"{entry.timing.source} is {aside.reason}" for entry in pool if (aside := entry.timing.subject.aside)]
    if select is None and len(asides) == len(pool):
        cause = f"The output has no timing of the step: {'; '.join(asides[:3])}. {PRINT_A_RESULT}"
        raise UnreadableError(_listing(cause, _choices(selector, [[entry] for entry in pool[:_MAX_ASIDES]], unit)))
    if all_points:
        points = sweeps.points_of(pool).items()
        return sweeps.joined({name: _fastest(each, entries, selector, unit) for name, each in points})
    return _fastest(pool, entries, selector, unit)


def _fastest(pool: list[Entry], entries: list[Entry], selector: Selector, unit: str | None) -> ScriptReading:
    outcome = decide(pool, unit)
    if isinstance(outcome, Tie):
        groups = outcome.groups + [[entry] for entry in unexplained(pool)]
        advice = ". A baseline with --all-points takes them all" if outcome.reason == A_SWEEP else ""
        raise _ambiguous(f"it has {outcome.reason}{advice}", _choices(selector, groups, unit))
    timing = outcome.timing
    if fault := timing.doubt or timing.failure:
        remedy = "" if timing.doubt else " Fix the script and run it again."
        raise UnreadableError(f"The time at {timing.source} cannot be used: {fault}.{remedy}")
    if (ms := timing.ms(unit)) is None:
        choices: list[_Choice] = [(("--unit", each), f"{timing.ms(each):g} ms") for each in UNITS if timing.ms(each)]
        raise _ambiguous(f"{timing.source} states no unit, and may not be a time", choices)
    rivals = tuple(next(selector.selections(entry), "") for entry in possible_rivals(outcome, pool)[:_MAX_CHOICES])
    return _reading(outcome, ms, _notes(outcome, pool, unit), rivals if len(rivals) > 1 else (), entries)


def _choices(selector: Selector, groups: list[list[Entry]], unit: str | None) -> list[_Choice]:
    found = (choice for group in groups[: 2 * _MAX_CHOICES] for choice in _ways(selector, group, unit))
    return list(islice(found, _MAX_CHOICES))


def _ways(selector: Selector, group: list[Entry], unit: str | None) -> Iterator[_Choice]:
    """The flags that select the group, or else each of its entries. Each is tested before it is offered."""
    best, case = decide(group, unit or "ms"), "/".join(case_terms(group[0]))
    if len(group) > 1 and isinstance(best, Entry) and selector.picks(case, best, unit or "ms"):
        ways = iter([(case, best)])
    else:
        ways = ((select, entry) for entry in group[:_MAX_CHOICES] for select in islice(selector.selections(entry), 1))
    for select, entry in ways:
        if ms := entry.timing.ms(unit or "ms"):
            about = filter(None, (_backend_name(entry), entry.timing.subject.hardware, f"line {entry.timing.line}"))
            has_unit = entry.timing.ms(unit) and selector.picks(select, entry, unit)
            yield ("--select", select, *(() if has_unit else ("--unit", "ms"))), f"{ms:g} ms ({', '.join(about)})"


def _notes(winner: Entry, pool: list[Entry], unit: str | None) -> list[str]:
    timing = winner.timing
    notes = list(timing.notes)
    others = [entry for entry in contenders(pool) if entry is not winner]
    if slower := [f"{_name(e)} {ms:g} ms" for e in others if (ms := e.timing.ms(unit))]:
        notes.append(f"{_name(winner)} is the fastest; the others: {_some(slower)}.")
    if failed := [f"{_name(e)} is passed over: {e.timing.failure}" for e in others if e.timing.failure]:
        notes.append(f"{_some(failed)}.")
    if timing.statistic is Statistic.MINIMUM:
        notes.append("This is a minimum, which is lower than a typical step. Print a median.")
    if timing.subject.aside:
        notes.append(f"This was selected, though it is {timing.subject.aside.reason}.")
    if unit and timing.quantity and timing.quantity.unit not in (None, unit):
        notes.append(f"The output states its own unit, {timing.quantity.unit}, so {unit} was not applied.")
    unused: dict[str, list[str]] = {}
    for entry, reason in accounts(pool):
        said, why = entry.timing.quantity, reason or entry.timing.failure or "slower than the reading"
        value = f" = {said.text[:20]} {said.unit or ''}".rstrip() if said else ""
        unused.setdefault(why, []).append(f"{_name(entry)}{value}")
    return notes + [f"Not used ({reason}): {_some(times)}." for reason, times in unused.items()]


def _some(items: list[str]) -> str:
    return ", ".join(items[:_MAX_NAMED]) + (f" and {len(items) - _MAX_NAMED} more" if items[_MAX_NAMED:] else "")


def _ambiguous(cause: str, choices: list[_Choice]) -> AmbiguousError:
    return AmbiguousError(_listing(f"The output is ambiguous: {cause}.", choices), tuple(flags for flags, _ in choices))


def _listing(cause: str, choices: list[_Choice]) -> str:
    if not choices:
        return cause
    if any("--unit" in arguments and "--select" in arguments for arguments, _ in choices):
        cause += " It also states no unit: if these numbers are times, put s, us or ns for ms as needed."
    width = min(60, max(len(" ".join(arguments)) for arguments, _ in choices))
    rows = [f"  {' '.join(arguments):<{width}}   {about}" for arguments, about in choices]
    more = ["  and any others, which are named in the same way"] if len(choices) == _MAX_CHOICES else []
    return "\n".join([f"{cause} The choices:", *rows, *more])


def _name(entry: Entry) -> str:
    place = f"line {entry.timing.line}" if entry.timing.label or " " in entry.timing.place else entry.timing.place
    return _backend_name(entry) or "/".join(entry.terms) or place


def _backend_name(entry: Entry) -> str | None:
    subject = entry.timing.subject
    return subject.backend or next((name for name in reversed(subject.path) if label_of(name).backend), None)


def _single_times(summary: Entry, entries: list[Entry]) -> tuple[float, ...]:
    """The iterations or repetitions that `summary` summarises."""
    alike = [e for e in results_in(entries) if e is not summary and set(summary.case) <= set(e.case)]
    own = [e for e in alike if e.name == summary.name] if any(e.name for e in alike) else alike
    return tuple(ms for entry in own if entry.statistic is Statistic.TIME and (ms := entry.timing.ms("ms")))


def _reading(entry: Entry, ms: float, notes: list[str], rivals: tuple[str, ...], every: list[Entry]) -> ScriptReading:
    timing, named, fields = entry.timing, "/".join(entry.terms), entry.timing.subject.fields.items()
    figures: dict[str, Any] = dict(timing.figures)
    device, plain, host = (figures.get(name) for name in ("ms_device", "ms_device_plain", "host_enqueue_ms"))
    basis = figures.setdefault("device_window_basis", "plain_batch" if device or plain else None)
    if host and (pipelined := plain or (device if basis == "plain_batch" else None)):
        figures.setdefault("host_bound_ratio", host / pipelined)
    return ScriptReading(
        ms=ms,
        **figures,
        ref_name=_backend_name(entry),
        hardware=timing.subject.hardware,
        shape=timing.subject.shape,
        case=case_terms(entry),
        settings={key.lower(): value for key, value in fields if PROBLEM_KEY.fullmatch(key.lower())},
        rivals=rivals,
        workloads=tuple(timing.workloads),
        workload_ms={name: value for name, value in timing.workloads.items() if value is not None},
        n_workloads=timing.n_workloads,
        samples=timing.subject.samples or _single_times(entry, every if timing.statistic <= Statistic.MEAN else []),
        n_samples=1 if timing.subject.is_iteration else timing.subject.n_samples,
        source=timing.source if all(term in timing.place for term in entry.terms) else f"{timing.source} of {named}",
        notes=tuple(dict.fromkeys(notes)),
    )
