"""Lay out axes in percentages of the plot, so that a chart stretches with the window and its text keeps its size."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from forgekernel.history.track import Values

_ROUND_STEPS = (1, 2, 5, 10)


class Tick(NamedTuple):
    place: float
    label: str


@dataclass(frozen=True)
class Linear:
    low: float
    high: float

    @staticmethod
    def around(values: Iterable[float], least_span: float) -> "Linear":
        """`least_span` is a share of the middle value. It keeps noise from filling the plot as a step would."""
        listed = list(values)
        low, high = min(listed), max(listed)
        middle = (low + high) / 2
        half = max(0.58 * (high - low), least_span * abs(middle) / 2) or 1
        return Linear(max(middle - half, 0), middle + half)

    def place(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def places(self, values: Values) -> Values:
        return (100 * (values - self.low) / (self.high - self.low)).round(2)

    def ticks(self, most: int) -> list[Tick]:
        rough = (self.high - self.low) / most
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(each * power for each in _ROUND_STEPS if each * power >= rough)
        decimals = max(0, -math.floor(math.log10(step) + 1e-9))
        counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [Tick(self.place(count * step), f"{count * step:,.{decimals}f}") for count in counts]


@dataclass(frozen=True)
class Decades:
    """A logarithmic axis. Its ends are exponents of ten."""

    low: float
    high: float

    @staticmethod
    def around(values: Iterable[float]) -> "Decades":
        powers = [math.log10(value) for value in values]
        return Decades(min(powers) - 0.35, max(powers) + 0.25)

    def place(self, value: float) -> float:
        return round(100 * (math.log10(value) - self.low) / (self.high - self.low), 2)

    def ticks(self, most: int) -> list[Tick]:
        powers = range(math.ceil(self.low), math.floor(self.high) + 1, math.ceil((self.high - self.low) / most))
        return [Tick(self.place(10.0**power), f"{10.0**power:,.{max(0, -power)}f}") for power in powers]
