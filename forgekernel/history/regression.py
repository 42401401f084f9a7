"""Decide whether a kernel is slower tonight than it has been. The nightly and its simulation both use this."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from forgekernel.history import limits
from forgekernel.history.records import Acceptance, Point
from forgekernel.history.track import Track, Values, error_of, middle, nights_of, reference_setup, track_of

# `suspect` asks for another job.
Decision = Literal["clear", "suspect", "slower"]

_FEW_RELEASES = 3
_WEEK = 7


@dataclass(frozen=True)
class Level:
    """A speed that the kernel has reached before: the median cost of the nights from `first` to `last`."""

    first: int
    last: int
    cost: float
    # The margin for the level being fast by chance, and for changes of the reference since then.
    allowance: float


def decide(
    earlier: Sequence[Point], acceptances: Sequence[Acceptance], tonight: Sequence[Point], grid: int
) -> Decision:
    """`tonight` has the series' jobs so far, and `grid` is the number of series that the nightly watches."""
    nights = [*nights_of(earlier), list(tonight)]
    if len(nights) == 1:
        return "clear"
    track, z = track_of(nights, on_trial=True), limits.critical(grid)
    level = held_to(track, acceptances, z)
    losses = [float(track.moved[-1]) - math.log(each.speedup or 1.0) - level.cost for each in tonight]
    if nights[-2][-1].red == "slower" and not is_accepted(nights[-2], acceptances):
        # The series is already red. To avoid flicker, it clears only when most jobs are within half the threshold.
        over = sum(loss > _bar(track, level, z, track.noise) / 2 for loss in losses)
        return "slower" if over >= 2 else "clear" if len(losses) - over >= 2 else "suspect"
    errors = [max(track.noise, error_of(each)) for each in tonight]
    if any(loss <= _bar(track, level, z, error) for loss, error in zip(losses, errors, strict=True)):
        return "clear"
    decisive = all(loss > limits.DECISIVE * error + level.allowance for loss, error in zip(losses, errors, strict=True))
    return "slower" if len(tonight) >= (2 if decisive else limits.MOST_JOBS) else "suspect"


def is_accepted(night: Sequence[Point], acceptances: Sequence[Acceptance]) -> bool:
    return any(each.run == night[0].run for each in acceptances)


def held_from(nights: Sequence[Sequence[Point]], acceptances: Sequence[Acceptance]) -> int:
    """Return the first night that the kernel is still compared with: the last accepted one, or else 0."""
    accepted = {each.run for each in acceptances}
    return max((index for index, night in enumerate(nights) if night[0].run in accepted), default=0) if accepted else 0


def held_to(track: Track, acceptances: Sequence[Acceptance], z: float) -> Level:
    """The level that the last night must meet."""
    level = _best_level(track, held_from(track.nights[:-1], acceptances), z)
    # Small gains over many releases of the reference can look like a slower kernel. So a level from before those
    # releases counts only if the kernel's own time rose too.
    if level.first < (lately := _lately(track)) and not _own_time_rose(track, level):
        return _best_level(track, lately, z)
    return level


def _best_level(track: Track, start: int, z: float) -> Level:
    """Find the strictest level among the nights from `start` to the one before tonight.

    Levels never expire, so a slow drift adds up until it is detected.
    """
    cost, nights = track.cost[start:-1], track.nights[start:-1]
    doubt = z * np.sqrt(track.doubt[-1] - track.doubt[start:-1])
    # Another process on the GPU may have slowed the reference alone.
    doubt += [math.inf if night[-1].contended and index else 0.0 for index, night in enumerate(nights)]
    sources = [night[0].setting.source_hash for night in nights]
    edited = np.array([True, *(old != new for old, new in itertools.pairwise(sources))])
    choices = {1: (cost, _lone_allowances(track, start) + doubt)}
    for count, errors in limits.LEVEL_ALLOWANCES.items():
        if count <= len(cost):
            medians = np.sort(sliding_window_view(cost, count))[:, count // 2]
            choices[count] = medians, errors * track.noise + doubt[count // 2 :][: len(medians)]
    levels = []
    for count, (medians, allowances) in choices.items():
        if count <= limits.FEW_NIGHTS:
            allowances = np.where(edited[: len(medians)], allowances, math.inf)
        best = int(np.argmin(medians + allowances))
        levels.append(Level(start + best, start + best + count - 1, float(medians[best]), float(allowances[best])))
    return min(levels, key=lambda level: level.cost + _bar(track, level, z, track.noise))


def _lone_allowances(track: Track, start: int) -> Values:
    """Return the allowance for each night when it is used as a level by itself.

    The first night gets a smaller allowance, since nothing else can serve as the level, unless the second night
    measured the same code again.
    """

    def allowance(errors: float, changes: float) -> float:
        return max(errors * track.noise, changes * track.limits.change)

    allowances = np.full(len(track.nights) - 1 - start, allowance(*limits.ANY_OTHER_NIGHT))
    first, second = track.nights[start][-1], track.nights[start + 1][-1]
    if (first.setting.source_hash, reference_setup(first.setting)) != (
        second.setting.source_hash,
        reference_setup(second.setting),
    ):
        allowances[0] = allowance(*limits.FIRST_NIGHT_THEN_AN_EDIT)
    elif second.red or len(allowances) == 1:
        allowances[0] = allowance(*limits.FIRST_NIGHT_THEN_NO_EDIT)
    return allowances


def _bar(track: Track, level: Level, z: float, error: float) -> float:
    return max(track.limits.change, z * error + level.allowance)


def _lately(track: Track) -> int:
    """Return the night on which recent history begins.

    It lies a few changes of the reference, and at least a week, before tonight or before the series turned red.
    """
    night = len(track.nights) - 1
    while night and track.nights[night - 1][-1].red == "slower":
        night -= 1
    changes = np.flatnonzero(np.diff(track.doubt[: night + 1])) + 1
    return min(int(changes[-_FEW_RELEASES - 1]), night - _WEEK) if len(changes) > _FEW_RELEASES else 0


def _own_time_rose(track: Track, level: Level) -> bool:
    own = track.cost + track.machine
    return middle(own[-_WEEK:]) - middle(own[level.first : level.last + 1]) > track.limits.time_change
