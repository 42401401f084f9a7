"""A series as numbers: one value a night, with the moves of the reference taken out.

A pair has two times and three causes. A slower kernel moves its own time, a reference moves the other, and a machine
moves both alike, so that the ratio cancels it. Everything here is a logarithm.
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
    # The reference's time, likewise: what is left is the machine.
    machine: Values
    # The standard error of one job's `cost`, and of a time by itself.
    noise: float
    time_noise: float
    # What was taken out of each night, and the variance that all changes of the reference have added by then.
    moved: Values
    doubt: Values
    # The nights on which the reference moved, and by how much.
    moves: dict[int, float]


def reference_setup(setting: Setting) -> tuple[object, ...]:
    """All that could move the reference on one machine."""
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
    """The standard error that its interval implies."""
    return math.log(point.speedup_high / point.speedup_low) / 4 if point.speedup_low and point.speedup_high else 0.0


def middle(values: Values) -> float:
    return float(statistics.median(values.tolist()))


def track_of(nights: list[list[Point]], *, on_trial: bool = False) -> Track:
    """The last night, if it is `on_trial`, has no say about others. A baseline's cost is nought: it has one time."""
    limits = limits_of(nights[0][0].key)
    # The job that raised a suspicion was picked for being slow, so a night's value is that of the fresh ones.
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
            # One lucky job looks like a slower reference, and every later night would be charged for it.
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
    """Of two, the faster."""
    return sorted(points, key=lambda each: each.speedup or 1.0)[len(points) // 2]


def _scatter(values: Values, points: list[Point]) -> float:
    """From one night to the next, so that steps and drift leave it alone. Few nights count only if nothing changed."""
    steps = np.abs(np.diff(values))
    if len(steps) >= _ENOUGH_FOR_NOISE:
        return float(np.sort(steps)[int(0.7 * len(steps))]) / 1.466
    states = [(each.setting.source_hash, each.red, reference_setup(each.setting)) for each in points]
    quiet = [float(step) for index, step in enumerate(steps) if states[index] == states[index + 1]]
    return statistics.median_low(quiet) / 0.954 if len(quiet) > 1 else 0.0


def _epochs(settings: list[Setting], cost: Values, own: Values, limits: Limits, time_noise: float) -> list[object]:
    """Nights with one reference. It may also move with no version to show for it, as when a file it reads changes."""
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
    """Those as red as the first, so that a regression on a night nearby is not taken for the reference's move."""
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
