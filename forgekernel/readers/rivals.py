"""Choose the fastest of the backends timed on one workload (the rivals), or find that the output is ambiguous."""

import math
from dataclasses import dataclass, replace

from forgekernel.readers.entries import Entry
from forgekernel.readers.keys import TIME_KEYS, plain_key
from forgekernel.readers.timing import Tier, Timing, time_of
from forgekernel.readers.vocabulary import Statistic

_EAGER = frozenset({"eager", "torch", "pytorch", "torch_eager"})
_UNLIKE = "several times, and nothing shows that they are rival backends of one workload"


@dataclass(frozen=True)
class Tie:
    """Timings between which only the user can choose."""

    reason: str
    groups: list[list[Entry]]


def reconsider(timings: list[Timing]) -> None:
    """Restore times that were set aside because of a word that, given the other timings, means something else."""
    _restore_compile_backend(timings)
    # Beside a forward or a backward time, a total is likely to be their sum.
    if any(timing.subject.phase and not timing.subject.aside for timing in timings):
        for timing in timings:
            if timing.subject.aside == time_of("total") and timing.quantity and timing.quantity.unit != "s":
                timing.subject = replace(timing.subject, aside=None, case=(*timing.subject.case, "total"))


def _restore_compile_backend(timings: list[Timing]) -> None:
    """Beside "eager", a "compile" that is faster than it is torch.compile and not the time taken to compile."""
    eager = [ms for t in timings if _EAGER.intersection(map(str.lower, t.subject.path)) and (ms := t.ms())]
    slowest = max(eager, default=0.0)
    for timing in timings:
        subject = timing.subject
        is_compile = "compile" in subject.path and subject.aside == time_of("compile")
        if is_compile and "time" not in timing.place.lower() and (timing.ms() or math.inf) < slowest:
            path = tuple("torch.compile" if name == "compile" else name for name in subject.path)
            timing.subject = replace(subject, path=path, aside=None)


def contenders(entries: list[Entry]) -> list[Entry]:
    """Drop the entries that a better summary covers, such as single iterations beside their median."""
    unfinished = _unfinished(entries)
    entries = _lowest_tier(entries)
    if any(entry.timing.is_aggregate for entry in entries):
        entries = [entry for entry in entries if entry.timing.is_aggregate]
    summaries = [entry for entry in entries if not entry.timing.subject.is_iteration and not entry.is_unknown]
    if any(entry.timing.statistic <= Statistic.TIME for entry in summaries):
        entries = [entry for entry in entries if not entry.timing.subject.is_iteration] + unfinished
    best: dict[object, Statistic] = {}
    for entry in entries:
        # A stray "checkpoint took 5 ms" is dropped for a median of the step, but not for a median of unknown work.
        for key in [(frozenset(entry.case), entry.name), *([] if entry.is_unknown else [frozenset(entry.case), None])]:
            best[key] = min(best.get(key, Statistic.SPREAD), entry.timing.statistic)
    kept = []
    for entry in entries:
        statistic, case = entry.timing.statistic, frozenset(entry.case)
        is_stray = entry.is_unknown and Statistic.MEAN < statistic > best.get(case or None, Statistic.SPREAD)
        if statistic == best[case, entry.name] and not is_stray:
            kept.append(entry)
    return _without_repeats(kept)


def winner_of(entries: list[Entry], unit: str | None) -> Entry | Tie:
    """Return the fastest valid entry. If all failed or one is doubtful, return that entry for the caller to refuse."""
    entries = contenders(entries)
    cases: dict[frozenset[str], list[Entry]] = {}
    for entry in entries:
        cases.setdefault(frozenset(entry.case), []).append(entry)
    valid = [entry for entry in entries if not entry.timing.failure]
    if not valid:
        return entries[0]
    if len(cases) > 1:
        return Tie(_why_apart(entries), list(cases.values()))
    if doubtful := [entry for entry in entries if entry.timing.doubt]:
        return doubtful[0]
    if unit is None and (bare := [entry for entry in valid if entry.timing.ms() is None]):
        return bare[0] if len(entries) == 1 or _are_rivals(bare[0], entries) else Tie(_UNLIKE, [[e] for e in entries])
    fastest = min(valid, key=lambda entry: (entry.timing.ms(unit) or math.inf, not entry.is_backend))
    if len({entry.name for entry in entries}) < len(entries):
        return Tie("several times under one name, and no summary of them", [[entry] for entry in entries])
    if len(entries) > 1 and not _are_rivals(fastest, entries):
        return Tie(_UNLIKE, [[entry] for entry in entries])
    return fastest


def _are_rivals(fastest: Entry, entries: list[Entry]) -> bool:
    """Whether the entries are backends of one workload.

    The fastest must be a recognised backend, because a wrong guess would archive the time of some small unrelated work.
    """
    for other in entries:
        if other is fastest or (other.timing.failure and other.is_unknown and not fastest.name):
            continue
        if not fastest.is_backend or other.timing.workloads.keys() != fastest.timing.workloads.keys():
            if not (fastest.is_backend and other.timing.failure):
                return False
        elif not other.name:
            if other.timing.statistic <= fastest.timing.statistic and other.timing.ms() != fastest.timing.ms():
                return False
        elif not fastest.unknown <= other.unknown:
            return False
    return True


def _unfinished(entries: list[Entry]) -> list[Entry]:
    """The iterations of a backend that has no summary while its rivals have: the script stopped early."""
    summed = {entry.name for entry in entries if not entry.timing.subject.is_iteration}
    return [] if () in summed else [entry for entry in entries if entry.is_backend and entry.name not in summed]


def _lowest_tier(entries: list[Entry]) -> list[Entry]:
    tier = min(entry.timing.tier for entry in entries)
    lowest = [entry for entry in entries if entry.timing.tier is tier]
    if tier is Tier.JSON and all(_is_vague(entry) for entry in lowest):
        # A log's own {"time_ms": 1200} must not silence a median that is printed as text.
        return lowest + [e for e in entries if e.timing.tier is Tier.TEXT and e.timing.statistic <= Statistic.MEAN]
    return lowest


def _is_vague(entry: Entry) -> bool:
    key = plain_key(entry.timing.key)
    return entry.timing.statistic > Statistic.MEAN and key not in TIME_KEYS[:-1] and not entry.is_backend


def _without_repeats(entries: list[Entry]) -> list[Entry]:
    seen: dict[object, Entry] = {}
    for entry in entries:
        quantity = entry.timing.quantity
        value = entry.timing.ms() or (quantity and quantity.text)
        seen.setdefault((frozenset(entry.case), entry.name, value, entry.timing.failure), entry)
    return list(seen.values())


def _why_apart(entries: list[Entry]) -> str:
    if all(entry.timing.subject.is_iteration for entry in entries):
        return "the times of single iterations, and no median of them"
    if len({entry.timing.subject.hardware for entry in entries} - {None}) > 1:
        return "times from more than one GPU"
    phases = {entry.timing.subject.phase for entry in entries}
    if len(phases) > 1 and len({frozenset(entry.case) - phases for entry in entries}) == 1:
        return "times of different phases, such as forward beside backward"
    return "times of different workloads, as in a sweep"
