"""Decide which baseline is in force when several apply to this machine, and say when that is not the fastest."""

import statistics
from collections.abc import Sequence

from forgekernel import anchors
from forgekernel.archive.records import Baseline, fastest
from forgekernel.results import ArchiveEntry

# Two jobs that measure the same thing can differ by this share.
_NOISE = 0.03


def in_order(entries: Sequence[ArchiveEntry]) -> list[ArchiveEntry]:
    """Keep the given order, newest first, except that a record does not displace a faster one that it never saw.

    Such records come from commands that ran at once, and from branches that were merged.
    """
    older: dict[object, dict[str, ArchiveEntry]] = {}
    ahead: dict[str, set[str]] = {}
    for entry in reversed([each for each in entries if not each.differences]):
        folder, _, name = entry.path.rpartition("/")
        alike, seen = older.setdefault((folder, _kind(entry.baseline)), {}), entry.baseline.earlier_records
        unseen = () if seen is None else set(alike).difference(seen)
        ahead[entry.path] = {alike[each].path for each in unseen if _is_faster(alike[each].baseline, entry.baseline)}
        alike[name] = entry
    waiting, ordered = list(entries), dict[str, ArchiveEntry]()
    while waiting:
        free = (place for place, each in enumerate(waiting) if ahead.get(each.path, set()) <= ordered.keys())
        entry = waiting.pop(next(free))
        ordered[entry.path] = entry
    return list(ordered.values())


def _is_faster(one: Baseline, other: Baseline) -> bool:
    ours, theirs = _times(one), _times(other)
    ratios = [theirs[name] / ours[name] for name in ours if name in theirs]
    return bool(ratios) and statistics.geometric_mean(ratios) > 1


def _kind(baseline: Baseline) -> tuple[object, ...]:
    window = next(iter(anchors.windows_of(baseline)))
    return baseline.role, baseline.source == "card", baseline.hardware, baseline.phase, window


def _times(baseline: Baseline) -> dict[str, float]:
    if baseline.source != "card":
        return {baseline.shape or baseline.op: next(iter(anchors.windows_of(baseline).values()))}
    return {name: fastest(baseline.readings, name, str(baseline.phase)).anchor_ms for name in baseline.workloads}


def _time_text(baseline: Baseline, name: str) -> str:
    target = fastest(baseline.readings, name, str(baseline.phase)).reference if baseline.readings else baseline.ref_name
    return f"{_times(baseline)[name]:.4g} ms{f' with {target}' if target else ''}"


class Rivals:
    """For each workload, the record that is in force and the one that is fastest. `ordered` is from `in_order`."""

    def __init__(self, ordered: Sequence[ArchiveEntry]) -> None:
        self._in_force: dict[object, str] = {}
        self._fastest: dict[object, tuple[float, ArchiveEntry]] = {}
        for entry in ordered:
            for subject, _, time_ms in _subjects(entry):
                self._in_force.setdefault(subject, entry.path)
                if subject not in self._fastest or time_ms < self._fastest[subject][0]:
                    self._fastest[subject] = time_ms, entry

    def slower_notes(self, entry: ArchiveEntry, workloads: Sequence[str] = ()) -> list[str]:
        """Name the workloads on which another record that applies here is faster, and which of them gates use."""
        notes = []
        for subject, name, time_ms in _subjects(entry):
            best_ms, best = self._fastest.get(subject, (time_ms, entry))
            if time_ms <= best_ms * (1 + _NOISE) or (workloads and name not in workloads):
                continue
            opening = (
                f"The baseline of {name} is {time_ms / best_ms - 1:.1%} slower than another that applies here: "
                f"{_time_text(entry.baseline, name)}, against {_time_text(best.baseline, name)} in {best.path}."
            )
            if self._in_force[subject] == entry.path:
                notes.append(f"{opening} Gates use the slower one. If that is not intended, remove {entry.path}.")
            else:
                notes.append(f"{opening} This record is kept, but gates do not use it.")
        return notes


def _subjects(entry: ArchiveEntry) -> list[tuple[object, str, float]]:
    """What a record competes for on this machine, with each workload's name and time."""
    if entry.differences:
        return []
    kind = _kind(entry.baseline)
    return [((kind, name), name, time_ms) for name, time_ms in _times(entry.baseline).items()]
