"""Choose the reading from the timings that were found, or refuse and list the flags that would settle the choice."""

from collections.abc import Iterator
from itertools import islice

from forgekernel.readers.entries import Entry, entries_of
from forgekernel.readers.labels import label_of
from forgekernel.readers.quantities import UNITS
from forgekernel.readers.reading import AmbiguousError, ScriptReading, UnreadableError
from forgekernel.readers.rivals import Tie, contenders, reconsider, winner_of
from forgekernel.readers.selecting import Selector, case_terms, spellings
from forgekernel.readers.timing import Timing
from forgekernel.readers.vocabulary import PROBLEM_KEY, Statistic

PRINT_A_RESULT = 'Have the script print its result as a line such as {"median_ms": 2.36}.'
_MAX_CHOICES = 100
_MAX_ASIDES = 10

_Choice = tuple[tuple[str, ...], str]


def choose(timings: list[Timing], select: str | None, unit: str | None) -> ScriptReading:
    reconsider(timings)
    return _Chooser(entries_of(timings), unit).reading(select)


class _Chooser:
    def __init__(self, entries: list[Entry], unit: str | None) -> None:
        self._entries, self._unit = entries, unit
        self._selector = Selector(entries)
        self._results = [entry for entry in entries if not entry.timing.subject.aside]

    def reading(self, select: str | None) -> ScriptReading:
        pool = self._results if select is None else self._selector.matches(select)
        if not pool and select is not None:
            everything = [[entry] for entry in (contenders(self._results) if self._results else self._entries)]
            raise UnreadableError(_listing(f"Nothing in the output matches '{select}'.", self._choices(everything)))
        if not pool:
            reasons = "; ".join(f"{e.timing.source} is {e.timing.subject.aside}" for e in self._entries[:3])
            choices = self._choices([[entry] for entry in self._entries[:_MAX_ASIDES]])
            raise UnreadableError(
                _listing(f"The output has no timing of the step: {reasons}. {PRINT_A_RESULT}", choices)
            )
        outcome = winner_of(pool, self._unit)
        if isinstance(outcome, Tie):
            choices = self._choices(outcome.groups)
            message = _listing(f"The output is ambiguous: it has {outcome.reason}.", choices, len(outcome.groups))
            raise AmbiguousError(message, tuple(arguments for arguments, _ in choices))
        timing = outcome.timing
        if fault := timing.doubt or timing.failure:
            remedy = "" if timing.doubt else " Fix the script and run it again."
            raise UnreadableError(f"The time at {timing.source} cannot be used: {fault}.{remedy}")
        if (ms := timing.ms(self._unit)) is None:
            raise self._no_unit(timing)
        field = contenders(pool)
        rivals = tuple(spellings(entry)[0] for entry in field) if len(field) > 1 else ()
        return _reading(outcome, ms, self._notes(outcome, pool), rivals)

    def _no_unit(self, timing: Timing) -> AmbiguousError:
        choices: list[_Choice] = [(("--unit", unit), f"{timing.ms(unit):g} ms") for unit in UNITS if timing.ms(unit)]
        message = _listing(f"The output is ambiguous: {timing.source} states no unit, and may not be a time.", choices)
        return AmbiguousError(message, tuple(arguments for arguments, _ in choices))

    def _choices(self, groups: list[list[Entry]]) -> list[_Choice]:
        """List the flags that select each group. Each is tested before it is offered."""
        return list(
            islice((choice for group in groups[: 2 * _MAX_CHOICES] for choice in self._ways(group)), _MAX_CHOICES)
        )

    def _ways(self, group: list[Entry]) -> Iterator[_Choice]:
        if len(group) > 1:
            best, select = winner_of(group, self._unit or "ms"), "/".join(case_terms(group[0]))
            if isinstance(best, Entry) and self._picks(select, best):
                yield self._choice(select, best, group)
                return
        for entry in group[: 2 * _MAX_CHOICES]:
            if entry.timing.ms("ms") and (select := next((s for s in spellings(entry) if self._picks(s, entry)), "")):
                yield self._choice(select, entry, [entry])

    def _picks(self, select: str, entry: Entry) -> bool:
        pool = self._selector.matches(select)
        return entry in pool and winner_of(pool, self._unit or "ms") is entry and entry.timing.ms("ms") is not None

    def _choice(self, select: str, entry: Entry, group: list[Entry]) -> _Choice:
        timing = entry.timing
        about = ", ".join(filter(None, (_backend_name(entry), timing.subject.hardware, f"line {timing.line}")))
        lacks_unit = any(not other.timing.failure and other.timing.ms(self._unit) is None for other in group)
        arguments = ("--select", select, "--unit", "ms") if lacks_unit else ("--select", select)
        return arguments, f"{timing.ms(self._unit or 'ms'):g} ms ({about})"

    def _notes(self, winner: Entry, pool: list[Entry]) -> list[str]:
        timing = winner.timing
        notes = list(timing.notes)
        others = [entry for entry in contenders(pool) if entry is not winner]
        slower = [f"{_name(e)} {ms:g} ms" for e in others if (ms := e.timing.ms(self._unit))]
        if slower:
            notes.append(f"{_name(winner)} is the fastest; the others: {', '.join(slower[:8])}.")
        notes += [f"{_name(e)} is passed over: {e.timing.failure}." for e in others[:8] if e.timing.failure]
        if timing.statistic is Statistic.MINIMUM:
            notes.append("This is a minimum, which is lower than a typical step. Print a median.")
        if timing.subject.is_iteration:
            notes.append("This is the time of a single iteration. Print a median.")
        if timing.subject.aside:
            notes.append(f"This was selected, though it is {timing.subject.aside}.")
        if self._unit and timing.quantity and timing.quantity.unit not in (None, self._unit):
            notes.append(f"The output states its own unit, {timing.quantity.unit}, so {self._unit} was not applied.")
        return notes


def _listing(cause: str, choices: list[_Choice], total: int = 0) -> str:
    if not choices:
        return cause
    if any("--unit" in arguments and "--select" in arguments for arguments, _ in choices):
        cause += " It also states no unit: if these numbers are times, put s, us or ns for ms as needed."
    width = min(60, max(len(" ".join(arguments)) for arguments, _ in choices))
    rows = [f"  {' '.join(arguments):<{width}}   {about}" for arguments, about in choices]
    more = ["  and more, which are named in the same way"] if len(choices) == _MAX_CHOICES < total else []
    return "\n".join([f"{cause} The choices:", *rows, *more])


def _name(entry: Entry) -> str:
    return _backend_name(entry) or "/".join(entry.terms) or f"line {entry.timing.line}"


def _backend_name(entry: Entry) -> str | None:
    subject = entry.timing.subject
    return subject.backend or next((name for name in reversed(subject.path) if label_of(name).backend), None)


def _reading(entry: Entry, ms: float, notes: list[str], rivals: tuple[str, ...]) -> ScriptReading:
    timing = entry.timing
    numbers = {name: value for name, value in timing.figures.items() if isinstance(value, float)}
    device, plain, host = numbers.get("ms_device"), numbers.get("ms_device_plain"), numbers.get("host_enqueue_ms")
    stated = timing.figures.get("device_window_basis")
    basis = str(stated) if stated else "plain_batch" if device or plain else None
    pipelined = plain or (device if basis == "plain_batch" else None)
    named = "/".join(entry.terms)
    return ScriptReading(
        ms=ms,
        ms_device=device,
        ms_device_plain=plain,
        ms_device_graph=numbers.get("ms_device_graph"),
        host_enqueue_ms=host,
        host_bound_ratio=numbers.get("host_bound_ratio", host / pipelined if host and pipelined else None),
        tflops=numbers.get("tflops"),
        mfu=numbers.get("mfu"),
        device_window_basis=basis,
        ref_name=_backend_name(entry),
        hardware=timing.subject.hardware,
        shape=timing.subject.shape,
        case=case_terms(entry),
        settings={
            key.lower(): value for key, value in timing.subject.fields.items() if PROBLEM_KEY.fullmatch(key.lower())
        },
        rivals=rivals,
        workloads=tuple(timing.workloads),
        workload_ms={name: value for name, value in timing.workloads.items() if value is not None},
        n_workloads=timing.n_workloads,
        source=timing.source if all(term in timing.place for term in entry.terms) else f"{timing.source} of {named}",
        notes=tuple(dict.fromkeys(notes)),
    )
