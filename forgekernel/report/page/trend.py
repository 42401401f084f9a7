"""Lay out the chart of one series over its runs."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forgekernel.history.records import Finding, Point, Series, Trends
from forgekernel.report.page import paths
from forgekernel.report.page.paths import Dot, Samples
from forgekernel.report.page.scales import Linear, Tick
from forgekernel.report.wording import Measure, is_cpu, is_red, measure_of, moment

# Up to this many runs, each point is drawn with its interval.
_FEW_RUNS = 24
# Up to this many runs, a date has room under its point.
_CENTRED_RUNS = 4
_LABEL_WIDTH = 45
_UNTIMED = "the run gave no time."


class Mark(NamedTuple):
    x: float
    # Empty if there is no room.
    label: str
    is_loss: bool


class Chart(NamedTuple):
    """Places are percentages from the left and from the bottom."""

    series: Series
    title: str
    runs: int
    dates: list[Tick]
    ticks: list[Tick]
    curve: str
    band: str
    dots: list[Dot]
    marks: list[Mark]
    red: str
    # The runs with no figure, and why the last of them has none.
    absent: list[float]
    reason: str


def charts_of(trends: Trends) -> list[Chart]:
    """The nightly's come first, and of them those that are red and then those that changed."""
    ordered = sorted(
        trends.series, key=lambda each: (each.key.source != "nightly", not each.points[-1].red, not each.changes)
    )
    return [chart_of(each) for each in ordered]


def chart_of(series: Series, measure: Measure | None = None, finding: Finding | None = None) -> Chart:
    """With a finding, it marks where that began instead of the change points."""
    points = series.points
    measure = measure or measure_of(series)
    runs = list(dict.fromkeys(each.run for each in points))
    across, edges = _places(len(runs))
    order = {run: index for index, run in enumerate(runs)}
    known = sorted((each for each in points if getattr(each, measure)), key=lambda each: order[each.run])
    values = lows = highs = np.array([getattr(each, measure) for each in known])
    if measure == "speedup":
        lows = np.array([each.speedup_low or each.speedup for each in known])
        highs = np.array([each.speedup_high or each.speedup for each in known])
    axis = Linear.around([float(lows.min()), float(highs.max())] if known else [1], least_span=0.05)
    x = np.array([across[order[each.run]] for each in known])
    samples = Samples(known, x, *map(axis.places, (values, lows, highs)))
    is_few = len(runs) <= _FEW_RUNS
    timed = {each.run for each in known}
    starts = dict(zip(runs, edges, strict=True))
    return Chart(
        series,
        _title(series, measure),
        len(runs),
        _dates(points[0].created, points[-1].created, len(runs)),
        axis.ticks(4) if known else [],
        samples.means() if is_few else samples.extremes(),
        "" if is_few or measure != "speedup" else samples.band(),
        samples.dots(100 / len(runs)) if is_few else [],
        _onset(finding, points, starts) if finding else _marks(series, starts),
        paths.stretches(sorted({across[order[each.run]] for each in points if is_red(each)}), 100 / len(runs)),
        sorted({round(x, 0 if len(runs) > 50 else 2) for run, x in zip(runs, across, strict=True) if run not in timed}),
        next((each.reason for each in reversed(points) if each.run not in timed and each.reason), _UNTIMED),
    )


@functools.cache
def _places(runs: int) -> tuple[list[float], list[float]]:
    """The middle and the left edge of each run."""
    middles, edges = ([round(100 * (index + offset) / runs, 2) for index in range(runs)] for offset in (0.5, 0))
    return middles, edges


def _title(series: Series, measure: Measure) -> str:
    if measure == "speedup":
        references = dict.fromkeys(each.setting.reference or "its reference" for each in series.points)
        return f"speed-up over {', then '.join(references)}"
    unit = "CPU ms" if is_cpu(series.key.hardware) else "ms"
    return f"the reference's time in {unit}" if measure == "reference_ms" else f"time in {unit}"


def _dates(first: str, last: str, runs: int) -> list[Tick]:
    if runs == 1:
        return [Tick(50, moment(first))]
    labels = (moment(first)[5:], moment(last)[5:]) if first[:10] == last[:10] else (first[:10], last[:10])
    margin = round(50 / runs, 2) if runs <= _CENTRED_RUNS else 0
    return [Tick(margin, labels[0]), Tick(100 - margin, labels[1])]


def _marks(series: Series, edges: dict[str, float]) -> list[Mark]:
    """Labels are given from the newest back, while there is room."""
    marks: list[Mark] = []
    free_below = 100.0
    for change in sorted(series.changes, key=lambda each: -each.index):
        x, label = edges[series.points[change.index].run], ""
        if x <= free_below:
            label = f"{change.cause} {change.size:+.1%}{', drift' * (change.shape == 'drift')}".replace("-", "−")
            free_below = x - _LABEL_WIDTH
        marks.append(Mark(x, label, change.cause == "kernel" and change.size > 0 and not change.accepted))
    return marks


def _onset(finding: Finding, points: Sequence[Point], edges: dict[str, float]) -> list[Mark]:
    first = next((each for each in points if each.created == finding.since), None)
    return [Mark(edges[first.run], f"since {first.created[:10]}", finding.red)] if first else []
