"""Reduce a series to one value for each night, corrected for changes in the reference's speed.

A comparison gives two times, which can change for three reasons. A slower kernel changes its own time, a new reference
changes the other, and a slow machine changes both alike, which the ratio cancels. Every value here is a logarithm.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forgekernel.history.limits import SURE, Limits, limits_of
from forgekernel.history.records import Point, Setting

Values = NDArray[np.float64]

# Nights on each side of a change of the reference, from which its move is estimated.
_SIDE = 5
_BEYOND_LUCK = 4
_NOISE_NIGHTS = 90
_ENOUGH_FOR_NOISE = 8


@dataclass(frozen=True)
class Track:
    # Each night's jobs.
    nights: list[list[Point]]
    limits: Limits
    # The kernel's time over the reference's, as if the reference had never moved.
    cost: Values
    # The reference's time with the same correction, so that what still varies is due to the machine.
    machine: Values
    # The standard errors of one job's `cost` and of an absolute time.
    noise: float
    time_noise: float
    # The correction applied to each night, and the variance that changes of the reference have added up to that night.
    moved: Values
    doubt: Values
    # The nights on which the reference moved, and by how much.
    moves: dict[int, float]


def reference_setup(setting: Setting) -> tuple[object, ...]:
    """Return every setting that could change the reference's speed on one machine."""
    return (
        setting.reference,
        setting.library,
        setting.card,
        setting.torch,
        setting.triton,
        setting.cuda,
        setting.driver,
        setting.timing_method,
    )


def nights_of(points: Sequence[Point]) -> list[list[Point]]:
    nights: dict[str, list[Point]] = {}
    for point in points:
        if point.candidate_ms:
            nights.setdefault(point.run, []).append(point)
    return list(nights.values())


def error_of(point: Point) -> float:
    """Return the standard error that the point's confidence interval implies."""
    return math.log(point.speedup_high / point.speedup_low) / 4 if point.speedup_low and point.speedup_high else 0.0


def middle(values: Values) -> float:
    return float(statistics.median(values.tolist()))


def track_of(nights: list[list[Point]], *, on_trial: bool = False) -> Track:
    """Build the track. If the last night is `on_trial`, it is left out of the estimates that earlier nights use.

    A baseline's cost is zero, because it has one time and no speed-up.
    """
    limits = limits_of(nights[0][0].key)
    # A night's first job was repeated because it was slow, which biases it. So the repeats give the night's value.
    told = [night[0] if len(night) == 1 else _typical(night[1:]) for night in nights]
    own = np.log([each.candidate_ms or 1.0 for each in told])
    cost = -np.log([each.speedup or 1.0 for each in told])
    other = own - cost
    settings = [each.setting for each in told]
    past = slice(-_NOISE_NIGHTS, -1 if on_trial and len(told) > 1 else None)
    floor = statistics.median(map(error_of, told[past]))
    noise = max(limits.noise, floor, _scatter(cost[past], told[past]), 1e-4)
    time_noise = max(limits.time_noise, _scatter(other[past], told[past]))

    moved, doubt, moves = np.zeros(len(told)), np.zeros(len(told)), {}
    epochs = _epochs(settings, cost, own, limits, time_noise)
    seen = {epochs[0]: 0.0}
    for night in (index for index in range(1, len(told)) if epochs[index] != epochs[index - 1]):
        if epochs[night] not in seen:
            before = _alike(told, range(night - 1, max(night - 1 - _SIDE, -1), -1))
            ahead = range(night + 1, min(night + _NOISE_NIGHTS, len(told) - on_trial))
            later = [each for each in ahead if epochs[each] == epochs[night]]
            after = _alike(told, [night, *later[: _SIDE - 1]])
            spread = math.sqrt(1 / len(before) + 1 / len(after))
            loss = middle(cost[after] + moved[after]) - middle(cost[before] + moved[before])
            slower = middle(own[after]) - middle(own[before])
            sure = abs(loss) > SURE * spread * noise
            move = _reference_move(loss, slower, SURE * spread * time_noise, limits) if sure else 0.0
            # One job that is fast by chance looks like a slower reference, and would make every later night look
            # slower.
            named = reference_setup(settings[night]) != reference_setup(settings[night - 1])
            if min(len(before), len(after)) < 3 and 0 < move < (_BEYOND_LUCK * limits.change if named else math.inf):
                move = 0.0
            seen[epochs[night]] = moved[night - 1] + move
            doubt[night:] += (spread * noise) ** 2
        if size := seen[epochs[night]] - moved[night - 1]:
            moves[night] = float(size)
        moved[night:] = seen[epochs[night]]
    return Track(nights, limits, cost + moved, other - moved, noise, time_noise, moved, doubt, moves)


def _typical(points: list[Point]) -> Point:
    """Return the point with the median speed-up, or the faster of two."""
    return sorted(points, key=lambda each: each.speedup or 1.0)[len(points) // 2]


def _scatter(values: Values, points: list[Point]) -> float:
    """Estimate the noise from night-to-night differences, so that steps and drift do not inflate it.

    With few nights, only pairs of nights between which nothing changed are used.
    """
    steps = np.abs(np.diff(values))
    if len(steps) >= _ENOUGH_FOR_NOISE:
        return float(np.sort(steps)[int(0.7 * len(steps))]) / 1.466
    states = [(each.setting.source_hash, each.red, reference_setup(each.setting)) for each in points]
    quiet = [float(step) for index, step in enumerate(steps) if states[index] == states[index + 1]]
    return statistics.median_low(quiet) / 0.954 if len(quiet) > 1 else 0.0


def _epochs(settings: list[Setting], cost: Values, own: Values, limits: Limits, time_noise: float) -> list[object]:
    """Label the nights so that those with an unchanged reference share a label.

    A reference can also change speed with no change of version, as when a file that it reads changes.
    """
    epochs: list[object] = [reference_setup(each) for each in settings]
    least = max(limits.change, SURE * time_noise)
    for night in (np.flatnonzero(np.abs(np.diff(cost)) > least) + 1).tolist():
        if epochs[night] != epochs[night - 1]:
            continue
        before, after = slice(max(night - _SIDE, 0), night), slice(night, night + _SIDE)
        loss, slower = middle(cost[after]) - middle(cost[before]), middle(own[after]) - middle(own[before])
        edited = settings[night].source_hash != settings[night - 1].source_hash
        if not edited and abs(loss) > least and abs(slower) < abs(loss) / 3:
            epochs[night:] = [(each, night) for each in epochs[night:]]
    return epochs


def _alike(told: list[Point], nights: Sequence[int]) -> list[int]:
    """Keep the nights with the first one's red mark, so that a nearby regression is not blamed on the reference."""
    return [night for night in nights if told[night].red == told[nights[0]].red]


def _reference_move(loss: float, slower: float, unsure: float, limits: Limits) -> float:
    """How much longer a new reference takes, given the changes of the cost and of the kernel's own time.

    A time by itself may move by `unsure` for no reason. What both times share is the machine's.
    """
    other = slower - loss
    if abs(other) <= min(unsure, abs(slower)):
        return 0.0
    machine = statistics.median([0.0, slower, other])
    if abs(slower - machine) <= max(unsure, limits.time_change):
        return -loss
    return other - machine if abs(other - machine) > unsure else 0.0
