"""Draw the SVG paths of a trend. They are in thousandths of the plot, from its top left."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from forgekernel.history.records import Point


class Sample(NamedTuple):
    x: float
    y: float
    low: float
    high: float
    point: Point


def _path(corners: Sequence[tuple[float, float]]) -> str:
    """In relative steps, which are shorter to write."""
    whole = [(round(10 * x), round(1000 - 10 * y)) for x, y in corners]
    steps = "".join(f" {x - x0}{y - y0:+}" for (x0, y0), (x, y) in itertools.pairwise(whole))
    return f"m{whole[0][0]} {whole[0][1]}{steps.replace('+', ' ')}" if steps else ""


def curve(columns: Sequence[Sequence[Sample]], is_few: bool) -> str:
    corners: list[tuple[float, float]] = []
    for column in columns:
        heights = [each.y for each in column]
        if is_few:
            corners.append((column[0].x, sum(heights) / len(heights)))
        else:
            ends = sorted({heights.index(min(heights)), heights.index(max(heights))})
            corners += [(column[index].x, heights[index]) for index in ends]
    return _path(corners)


def band(columns: Sequence[Sequence[Sample]]) -> str:
    upper = [(column[0].x, max(each.high for each in column)) for column in columns]
    lower = [(column[0].x, min(each.low for each in column)) for column in reversed(columns)]
    return _path(upper + lower)


def apart(columns: Sequence[Sequence[Sample]], width: float) -> list[Sample]:
    """A night's confirmations stand beside its first job."""
    return [
        each._replace(x=round(each.x + min(3, 0.6 * width / len(column)) * (index - (len(column) - 1) / 2), 2))
        for column in columns
        for index, each in enumerate(column)
    ]


def stretches(places: Sequence[float], width: float) -> str:
    stretches: list[list[float]] = []
    for x in places:
        if stretches and x - stretches[-1][1] < width:
            stretches[-1][1] = x + width / 2
        else:
            stretches.append([x - width / 2, x + width / 2])
    return "".join(f"M{10 * start:.0f} 1000h{max(10 * (end - start), 5):.0f}" for start, end in stretches)
