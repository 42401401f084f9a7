"""Find when a series changed, by how much, and which settings changed with it. ruptures finds the change points."""

import datetime
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from forgekernel.history.records import Cause, Change, Difference, Series, Setting
from forgekernel.history.regression import held_from
from forgekernel.history.track import Track, Values, middle, reference_setup

# Both are in units of the noise's variance. A change point must improve the fit by _PENALTY times the log of the number
# of nights. A step must fit better than a straight line by _STEP_OVER_LINE.
_PENALTY = 3.0
_STEP_OVER_LINE = 4.0
_AROUND = 10
_BLOCK, _MARGIN = 400, 30
_WEEK_S = 7 * 86400


class Shift(NamedTuple):
    shape: Literal["step", "drift"]
    first: int
    last: int
    size: float


def differences(before: Setting, after: Setting) -> list[Difference]:
    # An incorrect kernel is never timed against a reference, so its setting names none.
    unknown = () if before.reference and after.reference else ("reference", "library")
    names = (name for name in Setting.__struct_fields__ if name not in unknown)
    pairs = ((name, getattr(before, name), getattr(after, name)) for name in names)
    return [Difference(name, old and str(old), new and str(new)) for name, old, new in pairs if old != new]


def changes_of(series: Series, track: Track) -> list[Change]:
    ours: Cause = "reference" if series.key.is_reference else "kernel"
    confirmed = len(track.nights[-1]) > 1 or len(track.nights) == 2
    found = [(ours, each) for each in shifts(track.cost, track.noise, track.limits.change, trust_last=confirmed)]
    for night, size in track.moves.items():
        if abs(size) >= track.limits.change:
            found.append(("reference", Shift("step", night, night, size)))
    for each in shifts(track.machine, track.time_noise, track.limits.time_change, trust_last=True):
        before, after = (track.nights[night][0].setting for night in _ends(each))
        # Both times changed. For a reference that is gated against itself, this is the only sign that it changed.
        if reference_setup(before) != reference_setup(after):
            found.append(("reference", each))
        elif each.first < len(track.nights) - 1:
            found.append(("machine", each))
    accepted = [(held_from(track.nights, [each]), each.reason) for each in series.acceptances]
    changes = []
    for cause, shift in sorted(found, key=lambda each: each[1].first):
        reason = next((why for night, why in accepted if night >= shift.first), None)
        change = change_of(series, track, cause, shift)
        changes.append(replace(change, accepted=reason) if cause == ours and shift.size > 0 else change)
    return changes


def _ends(shift: Shift) -> tuple[int, int]:
    return (shift.first - 1, shift.first) if shift.shape == "step" else (shift.first, shift.last)


def change_of(series: Series, track: Track, cause: Cause, shift: Shift) -> Change:
    first = track.nights[shift.first][0]
    before, after = (track.nights[night][0] for night in _ends(shift))
    change = Change(
        cause=cause,
        shape=shift.shape,
        index=next(index for index, each in enumerate(series.points) if each is first),
        since=first.created,
        run=first.run,
        size=math.expm1(shift.size),
        speedup_before=before.speedup,
        speedup_after=after.speedup,
        differences=differences(before.setting, after.setting),
    )
    if shift.shape == "step":
        return change
    start, end = (datetime.datetime.fromisoformat(each.created).timestamp() for each in (before, after))
    weeks = (end - start) / _WEEK_S
    return replace(change, until=after.created, per_week=math.expm1(shift.size / weeks) if weeks >= 1 else None)


def shifts(values: Values, noise: float, least: float, *, trust_last: bool) -> list[Shift]:
    """Find steps and drifts of at least `least`. A single outlier is ignored, unless it is last and `trust_last`."""
    smooth = _without_spikes(values, trust_last)
    if np.ptp(smooth) < least:
        return []
    noise = max(noise, least / 10)
    edges = [0, *_in_blocks(smooth / noise, _PENALTY * math.log(len(values) + 2)), len(values)]
    levels = [middle(smooth[start:end]) for start, end in itertools.pairwise(edges)]
    found = []
    for index, (start, at, end) in enumerate(zip(edges, edges[1:], edges[2:], strict=False)):
        size = levels[index + 1] - levels[index]
        if is_step(smooth[start:end] / noise, at - start):
            found.append(Shift("step", at, at, size))
        else:
            # A long flat stretch before or after a drift is not part of the drift.
            reach = min(at - start, end - at)
            found.append(Shift("drift", at - reach, at + reach - 1, size))
    return [each for each in _joined(found, smooth, least) if abs(each.size) >= least]


def _in_blocks(values: Values, penalty: float) -> Iterator[int]:
    """Search a long series in overlapping blocks, because PELT takes quadratic time on a long flat stretch."""
    for start in range(0, len(values), _BLOCK):
        first = max(start - _MARGIN, 0)
        part = values[first : start + _BLOCK + _MARGIN]
        found = change_points(part, penalty=penalty)[:-1] if np.ptp(part) ** 2 * len(part) > penalty else []
        yield from (first + each for each in found if start <= first + each < start + _BLOCK)


def change_points(values: Values, *, penalty: float | None = None) -> list[int]:
    """Return the index at which each segment ends. With no penalty, split the values into exactly two segments."""
    from ruptures import KernelCPD  # slow to import, and a quiet history does not need it

    search = KernelCPD(kernel="linear", min_size=1).fit(values - values[0])
    return [int(each) for each in (search.predict(pen=penalty) if penalty else search.predict(n_bkps=1))]


def is_step(values: Values, at: int) -> bool:
    """Whether two levels fit the nights around `at` clearly better than a line. `values` are in units of the noise."""
    reach = max(_AROUND, min(at, len(values) - at))
    values, at = values[max(at - reach, 0) : at + reach], min(at, reach)
    if len(values) < 6:
        return True
    nights, centred = np.arange(len(values)) - (len(values) - 1) / 2, values - values.mean()
    line = centred @ centred - (nights @ centred) ** 2 / (nights @ nights)
    return bool(line - misfit(values, at) > _STEP_OVER_LINE)


def misfit(values: Values, at: int) -> float:
    """The squared error of two levels that meet at `at`."""
    return float(at * values[:at].var() + (len(values) - at) * values[at:].var())


def _without_spikes(values: Values, trust_last: bool) -> Values:
    """Apply a median filter of three nights, which removes outliers and leaves the edge of a step in place."""
    smooth = values.copy()
    if len(values) > 2:
        smooth[1:-1] = np.sort([values[:-2], values[1:-1], values[2:]], axis=0)[1]
        smooth[-1] = values[-1] if trust_last else smooth[-2]
    return smooth


def _joined(found: Sequence[Shift], smooth: Values, least: float) -> Iterator[Shift]:
    """Merge consecutive small or gradual shifts in one direction into one drift."""

    def kind(shift: Shift) -> tuple[bool, bool]:
        return shift.shape == "step" and abs(shift.size) >= least, shift.size > 0

    for (sharp, _), group in itertools.groupby(found, kind):
        run = list(group)
        if sharp or (len(run) == 1 and run[0].shape == "step"):
            yield from run
        else:
            first, last = min(each.first for each in run), max(each.last for each in run)
            first -= run[0].shape == "step" and first == run[0].first
            size = middle(smooth[last - 1 : last + 2]) - middle(smooth[max(first - 1, 0) : first + 2])
            yield Shift("drift", first, last, size)
