"""Plot each step's rate against its arithmetic intensity, under the GPU's data-sheet roof."""

from collections.abc import Sequence
from typing import NamedTuple

from forgekernel.report.page.scales import Decades, Tick
from forgekernel.report.page.steps import Side, Step
from forgekernel.worker.hardware.peaks import Peak, peak_of

# The room that a label needs in a narrow window, in percent of the plot.
_LABEL_WIDTH, _LABEL_HEIGHT = 12, 6
_NAMED = 4


class Dot(NamedTuple):
    number: int
    step: Step
    side: Side
    roof_pct: float
    x: float
    y: float
    # The numbers of this dot and of those that crowd it. Empty for the latter.
    label: str = ""


class Roofline(NamedTuple):
    hardware: str
    # Why there is no chart.
    missing: str | None
    peak: Peak | None = None
    roof: Sequence[tuple[float, float]] = ()
    dots: Sequence[Dot] = ()
    x_ticks: Sequence[Tick] = ()
    y_ticks: Sequence[Tick] = ()
    # Steps whose card counts no FLOPs or no bytes.
    left_out: int = 0


def rooflines(steps: Sequence[Step]) -> list[Roofline]:
    by_hardware: dict[str, list[Step]] = {}
    for step in steps:
        by_hardware.setdefault(step.hardware, []).append(step)
    return [_roofline(hardware, group) for hardware, group in by_hardware.items()]


def _roofline(hardware: str, steps: Sequence[Step]) -> Roofline:
    if steps[0].on_cpu:
        return Roofline(hardware, "These are CPU times, and forge knows no peak for a CPU.")
    if (peak := peak_of(hardware)) is None:
        return Roofline(hardware, "forge has no data-sheet peak for this GPU.")
    sides = [(step, side) for step in steps for side in step.sides if side.reading]
    rated = [
        (step, side, 1e3 * reading.tflops / reading.gbps, reading.tflops)
        for step, side in sides
        if (reading := side.reading) and reading.tflops > 0 and reading.gbps > 0
    ]
    if not rated:
        return Roofline(hardware, "No reading has both a FLOP count and a count of bytes.")
    ridge = 1e3 * peak.tflops / peak.gbps
    across = Decades.around([ridge / 10, ridge * 2, *(each[2] for each in rated)])
    left_tflops = 10.0**across.low * peak.gbps / 1e3
    up = Decades.around([peak.tflops, left_tflops, *(each[3] for each in rated)])
    dots: list[Dot] = []
    for number, (step, side, intensity, tflops) in enumerate(rated, 1):
        roof_pct = 100 * tflops / min(peak.tflops, intensity * peak.gbps / 1e3)
        dots.append(Dot(number, step, side, roof_pct, across.place(intensity), up.place(tflops)))
    top = up.place(peak.tflops)
    roof = [(0.0, up.place(left_tflops)), (across.place(ridge), top), (100.0, top)]
    return Roofline(hardware, None, peak, roof, _labelled(dots), across.ticks(6), up.ticks(6), len(sides) - len(rated))


def _labelled(dots: Sequence[Dot]) -> list[Dot]:
    crowds: list[list[Dot]] = []
    for dot in dots:
        near = (c for c in crowds if abs(dot.x - c[0].x) < _LABEL_WIDTH and abs(dot.y - c[0].y) < _LABEL_HEIGHT)
        if crowd := next(near, None):
            crowd.append(dot)
        else:
            crowds.append([dot])
    labels = {
        crowd[0].number: ", ".join(str(dot.number) for dot in crowd[:_NAMED]) + "…" * (len(crowd) > _NAMED)
        for crowd in crowds
    }
    return [dot._replace(label=labels.get(dot.number, "")) for dot in dots]
