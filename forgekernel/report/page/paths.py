"""Draw the SVG paths of a trend. They are in thousandths of the plot, from its top left."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forgekernel.history.records import Point
from forgekernel.history.track import Values

# A longer series is drawn as the least and the greatest value of each column, which keeps every spike.
_COLUMNS = 200


class Dot(NamedTuple):
    x: float
    y: float
    low: float
    high: float
    point: Point


def _path(x: Values, y: Values) -> str:
    """In relative steps, which are shorter to write."""
    corners = np.column_stack([10 * x, 1000 - 10 * y]).round().astype(int)
    numbers = np.diff(corners, axis=0, prepend=0).ravel().tolist()
    return "m" + " ".join(map(str, numbers)).replace(" -", "-") if len(corners) > 1 else ""


class Samples:
    """The places of a series' points and of their intervals' ends, from left to right, in columns."""

    def __init__(self, points: Sequence[Point], x: Values, y: Values, low: Values, high: Values) -> None:
        self._points, self._x, self._y, self._low, self._high = points, x, y, low, high
        self._column = (x * _COLUMNS / 100).astype(int)
        _, self._starts, self._counts = np.unique(self._column, return_index=True, return_counts=True)

    def means(self) -> str:
        return _path(self._x[self._starts], np.add.reduceat(self._y, self._starts) / self._counts)

    def extremes(self) -> str:
        least, greatest = (np.lexsort((sign * self._y, self._column))[self._starts] for sign in (1, -1))
        chosen = np.union1d(least, greatest)
        return _path(self._x[chosen], self._y[chosen])

    def band(self) -> str:
        x = self._x[self._starts]
        upper, lower = np.maximum.reduceat(self._high, self._starts), np.minimum.reduceat(self._low, self._starts)
        return _path(np.concatenate([x, x[::-1]]), np.concatenate([upper, lower[::-1]]))

    def dots(self, width: float) -> list[Dot]:
        """A night's confirmations stand beside its first job."""
        starts, counts = np.repeat(self._starts, self._counts), np.repeat(self._counts, self._counts)
        offsets = np.minimum(3, 0.6 * width / counts) * (np.arange(len(counts)) - starts - (counts - 1) / 2)
        places = np.column_stack([(self._x + offsets).round(2), self._y, self._low, self._high]).tolist()
        return [Dot(x, y, low, high, point) for (x, y, low, high), point in zip(places, self._points, strict=True)]


def stretches(places: Sequence[float], width: float) -> str:
    stretches: list[list[float]] = []
    for x in places:
        if stretches and x - stretches[-1][1] < width:
            stretches[-1][1] = x + width / 2
        else:
            stretches.append([x - width / 2, x + width / 2])
    return "".join(f"M{10 * start:.0f} 1000h{max(10 * (end - start), 5):.0f}" for start, end in stretches)
