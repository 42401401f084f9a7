"""Compute the confidence interval of a speed-up from paired timings."""

import collections
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

# In median deviations from the median.
_OUTLIER_DEVIATIONS = 4


class Interval(NamedTuple):
    low: float
    estimate: float
    high: float

    def settles(self, threshold: float) -> bool:
        """Whether the whole interval lies on one side of `threshold`."""
        return self.low >= threshold or self.high < threshold

    def overlaps(self, other: "Interval") -> bool:
        return self.low <= other.high and other.low <= self.high

    def over(self, other: "Interval") -> "Interval":
        """The quotient of two ratios. It allows for both erring in opposite directions."""
        return Interval(self.low / other.high, self.estimate / other.estimate, self.high / other.low)

    def widened(self, factor: float) -> "Interval":
        """Widen the interval for a bias that may be as large as `factor`."""
        return Interval(self.low / factor, self.estimate, self.high * factor)

    def with_independent(self, factor: float) -> "Interval":
        """Widen the interval for an independent random error of up to `factor`. The two add in quadrature."""
        down, up = (math.hypot(math.log(end / self.estimate), math.log(factor)) for end in (self.low, self.high))
        return Interval(self.estimate / math.exp(down), self.estimate, self.estimate * math.exp(up))


def kept(count: int) -> int:
    """How many of `count` samples remain when a fifth is trimmed from each end."""
    return count - 2 * (count // 5)


def ratio_interval(
    ratios: Sequence[float], critical: float, allowance: float = 0.0, groups: Sequence[int] = ()
) -> Interval:
    """The trimmed geometric mean of two or more ratios, with Tukey and McLaughlin's interval.

    `critical` is Student's t for `kept(len(ratios)) - 1` degrees of freedom. `allowance` widens the interval by a
    relative bias that more samples would not remove. Ratios of one of the `groups` may err together.
    """
    logs = [math.log(ratio) for ratio in ratios]
    inner = kept(len(logs))
    cut = (len(logs) - inner) // 2
    middle = sorted(logs)[cut : cut + inner]
    winsorised = [min(max(value, middle[0]), middle[-1]) for value in logs]
    centre = math.fsum(winsorised) / len(winsorised)
    squares = math.fsum((value - centre) ** 2 for value in winsorised)
    sums: dict[int, float] = collections.defaultdict(float)
    for group, value in zip(groups, winsorised, strict=False):
        sums[group] += value - centre
    if len(sums) > 1:
        squares = max(squares, math.fsum(each**2 for each in sums.values()) * len(sums) / (len(sums) - 1))
    estimate = math.fsum(middle) / inner
    margin = critical * math.sqrt(squares / (inner * (inner - 1))) + math.log1p(allowance)
    return Interval(math.exp(estimate - margin), math.exp(estimate), math.exp(estimate + margin))


def trend(ratios: Sequence[float], errors: float) -> float:
    """Return the relative change along a line fitted to six or more ratios, or 0 if within `errors` standard errors.

    Outliers are left out, since they would hide it.
    """
    logs = [math.log(ratio) for ratio in ratios]
    centre = statistics.median(logs)
    reach = _OUTLIER_DEVIATIONS * statistics.median(abs(value - centre) for value in logs)
    places, values = zip(*(each for each in enumerate(logs) if abs(each[1] - centre) <= reach), strict=True)
    slope, start = statistics.linear_regression(places, values)
    unexplained = math.fsum((value - start - slope * place) ** 2 for place, value in zip(places, values, strict=True))
    error = math.sqrt(unexplained / (len(places) - 2) / (len(places) - 1) / statistics.variance(places))
    return math.expm1(abs(slope) * len(logs)) if abs(slope) > errors * error else 0.0
