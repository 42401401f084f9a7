"""Every trial of a step against itself, by timer."""

from pathlib import Path

from matplotlib.figure import Figure

from .records import Run
from .steps import STEPS

# Smaller errors are drawn here, since the axis is logarithmic.
_LEAST_PERCENT = 0.003
_COLOURS = ("#0072b2", "#d55e00", "#e69f00", "#999999", "#009e73")
_MARKERS = "osD^v"


def draw(run: Run, file: Path) -> None:
    figure = Figure(figsize=(9, 6), dpi=110, layout="constrained")
    axes = figure.subplots()
    for place, timer in enumerate(run.timers):
        trials = [(row, trial) for row, step in enumerate(STEPS) for trial in run.select(timer, step.name, "timed")]
        errors = [max(_LEAST_PERCENT, 100 * abs(trial.speedup - 1)) for _, trial in trials]
        heights = [row + 0.16 * (place - (len(run.timers) - 1) / 2) for row, _ in trials]
        axes.scatter(errors, heights, s=18, alpha=0.7, color=_COLOURS[place], marker=_MARKERS[place], label=timer)
    for row in range(0, len(STEPS), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f2f2f2", zorder=0)
    axes.set(
        xscale="log", ylim=(len(STEPS) - 0.5, -0.5), xlabel="error of the ratio, one mark a trial (less is better)"
    )
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}%")
    axes.set_yticks(range(len(STEPS)), [step.name for step in STEPS])
    axes.grid(axis="x", color="#d0d0d0")
    axes.set_axisbelow(True)
    axes.set_title(f"A step timed against itself, {run.hardware}")
    figure.legend(loc="outside lower center", ncols=len(run.timers), frameon=False)
    figure.savefig(file)
