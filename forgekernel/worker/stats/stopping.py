"""Decide when a paired comparison may stop sampling, and compute its estimate. It reads no clock and runs nothing."""

import math
import statistics
from collections.abc import Iterable
from typing import Literal, NamedTuple

from .intervals import Interval, ratio_interval, trend

# What keeps an interval from being narrower.
Limit = Literal["noise", "allowance", "trend", "crowding", "contention"]

# Once pass or fail is sure, sampling goes on for at most this long to tell `faster` and `slower` from `same`.
_DIRECTION_BUDGET_S = 0.5
_NARROW = 0.01
# On a GPU, an interval wider than _DISTURBED, apart from the allowance, indicates a disturbance, as a trend does.
# Sampling then continues to _PAIRS_IF_DISTURBED pairs, because fewer could hide a warm-up.
_DISTURBED, _PAIRS_IF_DISTURBED = 0.015, 40
# If steps wait for a CPU core for more than this share of their time, that is reported as the cause of the doubt.
_CROWDED = 0.05
# On a free H100 a marker kernel starts within 3 µs of its launch; another process's shortest turn takes 150 µs.
_DELAYED_MS = 0.04
# A stray delay or two in a long comparison is trimmed away.
_LEAST_DELAYED, _LEAST_DELAYED_SHARE = 2, 0.05
# A process keeps the GPU for about 2 ms at a time, and this is half of that. The others' turns also leave the caches
# cold and the clocks low.
_TURN_MS, _AFTER_A_TURN = 1.0, 1.25
# A few buffer placements may agree by chance and hide their scatter. The interval is widened by this amount divided by
# the number of placements.
_UNSEEN_PLACEMENTS = 0.008
# In standard errors. A trend that is suspected by chance costs only more pairs, so that test is lenient.
_SUSPECTED, _SURE = 1.5, 3.0
# Other windows are not tested: host times drift anyway, and the sustained regime has too few pairs to show a trend.
_WATCHED_FOR_TRENDS = ("busy", "call")


class Pair(NamedTuple):
    reference_ms: float
    candidate_ms: float
    # How much of each was spent waiting for a core.
    reference_wait_ms: float = 0.0
    candidate_wait_ms: float = 0.0
    # The longest that either side was seen to wait for the GPU.
    delay_ms: float = 0.0
    # Pairs with the same placement number ran with their buffers at the same addresses.
    placement: int = 0

    def without_waits(self) -> "Pair":
        return Pair(self.reference_ms - self.reference_wait_ms, self.candidate_ms - self.candidate_wait_ms)


class Estimate(NamedTuple):
    interval: Interval
    limit: Limit
    reference_ms: float
    candidate_ms: float
    # The longest wait for the GPU, or 0 if no other process was using it.
    delay_ms: float


def placement_allowance(window: str, time_ms: float) -> float:
    """The bias between two processes that run the same code, which new buffers do not remove."""
    if window == "busy":
        # The middle term is for a step of many short kernels: on an H100, 54 µs of them differ by up to 0.4%.
        return max(0.001, min(0.005, 0.0003 / time_ms), 0.00055 / math.sqrt(time_ms))
    return {"sustained": 0.005, "call": 0.01, "pipelined": 0.0}[window]


def _delay_ms(pairs: list[Pair]) -> float:
    delays_ms = [pair.delay_ms for pair in pairs if pair.delay_ms > _DELAYED_MS]
    return max(delays_ms) if len(delays_ms) >= max(_LEAST_DELAYED, _LEAST_DELAYED_SHARE * len(pairs)) else 0.0


def _ratios(pairs: list[Pair]) -> list[float]:
    return [pair.reference_ms / pair.candidate_ms for pair in pairs]


class Comparison:
    """Reference time over candidate time, pair by pair.

    `looks` gives Student's t for each number of pairs at which sampling may stop. `spread` is a further bias to allow.
    """

    def __init__(
        self, window: str, threshold: float, looks: Iterable[tuple[int, float]], budget_s: float, spread: float = 0.0
    ) -> None:
        self._window, self._threshold, self._looks = window, threshold, dict(looks)
        self._budget_s, self._spread = budget_s, spread
        self.spent_s = 0.0
        self.pairs: list[Pair] = []

    def add(self, pair: Pair, pair_s: float, *, last: bool = False) -> Estimate | None:
        """The result, if sampling is to stop. `last` asks for one as soon as there are enough pairs."""
        self.pairs.append(pair)
        self.spent_s += pair_s
        count, least = len(self.pairs), min(self._looks)
        must_stop = last or self.spent_s > self._budget_s or count == max(self._looks)
        if count < least or not (must_stop or count in self._looks):
            return None
        counted = self.pairs
        if self._trend(counted, _SUSPECTED):
            # Taking turns does not cancel a warm-up of one side alone, so the earlier half is left out.
            counted = counted[-max(least, count // 2) :]
            if not must_stop and (count < 2 * least or self._is_early or self._trend(counted, _SUSPECTED)):
                return None
        estimate, futile = self._estimate(counted)
        return estimate if must_stop or futile or self._is_sure(estimate.interval) else None

    @property
    def _is_early(self) -> bool:
        return self._window == "busy" and len(self.pairs) < _PAIRS_IF_DISTURBED

    def _allowance(self, pairs: list[Pair]) -> float:
        return placement_allowance(self._window, statistics.median(pair.candidate_ms for pair in pairs)) + self._spread

    def _trend(self, pairs: list[Pair], errors: float) -> float:
        """0 unless the ratio moves by more than the allowance."""
        moved = trend(_ratios(pairs), errors) if self._window in _WATCHED_FOR_TRENDS else 0.0
        return moved if moved > self._allowance(pairs) else 0.0

    def _noise(self, pairs: list[Pair]) -> Interval:
        critical = self._looks[max(count for count in self._looks if count <= len(pairs))]
        placements = [pair.placement for pair in pairs]
        timed = ratio_interval(_ratios(pairs), critical, groups=placements)
        if self._window == "busy":
            timed = timed.with_independent(1 + _UNSEEN_PLACEMENTS / len(set(placements)))
        # Busy cores favour the step that fits in a time slice. But a step may wait behind its own threads, so waits
        # can only widen the interval.
        alone = ratio_interval(_ratios([pair.without_waits() for pair in pairs]), critical)
        return Interval(min(timed.low, alone.low), timed.estimate, max(timed.high, alone.high))

    def _estimate(self, pairs: list[Pair]) -> tuple[Estimate, bool]:
        """Return the estimate, and whether a bias would keep the threshold in the interval even with more samples."""
        noise, lasting = self._noise(pairs), 1 + self._allowance(pairs)
        limit: Limit = "allowance" if noise.high / noise.estimate < lasting else "noise"
        moved, is_halved = self._trend(self.pairs, _SURE), len(pairs) < len(self.pairs)
        if moving := self._trend(pairs, _SURE):
            # The ratio is still moving, and may move as far again as it already has.
            limit, moving = "trend", max(moving, moved)
        elif moved:
            # The warm-up was discarded. What remains of it is too small to be significant, so its fitted size is
            # allowed for.
            moving = trend(_ratios(pairs), 0.0) + self._allowance(pairs)
        elif is_halved:
            # The trend was more likely chance, so the best guess is that of all the pairs.
            guess = self._noise(self.pairs).estimate
            noise = Interval(min(noise.low, guess), guess, max(noise.high, guess))
        waited_ms = sum(pair.reference_wait_ms + pair.candidate_wait_ms for pair in pairs)
        if waited_ms > _CROWDED * sum(pair.reference_ms + pair.candidate_ms for pair in pairs):
            limit = "crowding"
        if delay_ms := _delay_ms(pairs):
            # Other processes' time slices may interrupt one side's kernels, yet fall between the other side's.
            limit, lasting = "contention", lasting * _AFTER_A_TURN * (1 + delay_ms / _TURN_MS)
        if self._window == "busy" and not (self._spread or moving or delay_ms or is_halved):
            # Only random error remains, and the error between processes is independent of the error between pairs.
            interval = noise.with_independent(lasting)
        else:
            interval = noise.widened(lasting + moving)
        reference_ms, candidate_ms, *_ = (statistics.median(column) for column in zip(*pairs, strict=True))
        futile = self._threshold / lasting <= noise.low and noise.high < self._threshold * lasting
        return Estimate(interval, limit, reference_ms, candidate_ms, delay_ms), futile

    def _is_sure(self, now: Interval) -> bool:
        reach = now.high / now.estimate - 1
        if reach > math.hypot(_DISTURBED, self._allowance(self.pairs)) and self._is_early:
            return False
        directed = now.settles(1.0) or reach < _NARROW or self.spent_s > _DIRECTION_BUDGET_S
        # For the whole step (the `pipelined` window), only pass or fail is reported.
        return now.settles(self._threshold) and (directed or self._window == "pipelined")
