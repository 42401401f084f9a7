"""A run's figures, as Markdown."""

import statistics
from collections.abc import Callable, Iterable, Sequence

from .records import Run, Trial, worst_error
from .steps import STEPS, STRICT


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows))


def _grid(run: Run, cell: Callable[[list[Trial]], str], *kinds: str) -> str:
    rows = []
    for step in STEPS:
        cells = [run.select(timer, step.name, *kinds) for timer in run.timers]
        if any(cells):
            rows.append([step.name, *(cell(trials) if trials else "–" for trials in cells)])
    return table(["step", *run.timers], rows)


def _count(trials: list[Trial], kind: str, outcome: str) -> str:
    outcomes = [trial.outcome for trial in trials if trial.kind == kind]
    return f"{outcomes.count(outcome)}/{len(outcomes)}"


def _forge_alone(run: Run) -> str:
    rows = []
    for name in (*(step.name for step in STEPS), None):
        if own := run.select("forge", name, "gate", "strict"):
            gates = run.select("forge", name, "gate")
            strict = run.select("forge", name, "strict", "planted")
            held = sum(trial.interval[0] <= 1 <= trial.interval[1] for trial in own if trial.interval)
            seconds = [
                [each.sampling_s for each in gates],
                [each.pipelined_s for each in run.select("forge", name, "whole")],
                [each.sampling_s for each in strict],
            ]
            times = (f"{statistics.median(each):.2f} s" if any(each) else "–" for each in seconds)
            rows.append([name or "all", f"{held}/{len(own)}", _count(gates, "gate", "passed"), *times])
    headers = ["step", "intervals that hold 1", "passed at 0.98", "`busy` at 0.98", "then `pipelined`"]
    return table([*headers, f"`busy` at {STRICT}"], rows)


def _median_ms(trials: list[Trial]) -> float:
    return statistics.median(trial.reference_ms for trial in trials)


def _distance_explained(run: Run) -> str:
    # A spin counts cycles, so the clock's drift moves a long one by more than a launch costs.
    shortest = min(run.spins, key=lambda spin: spin.forge_ms)
    launch_ms, rows = shortest.ncu_ms - shortest.forge_ms, []
    for name, own in run.unflushed.items():
        if trials := run.select("forge", name, "timed"):
            times_ms = run.ncu_ms[name], own.ms, own.ms - own.launches * launch_ms
            rows.append([name, str(own.launches), *(f"{_median_ms(trials) / each - 1:+.2%}" for each in times_ms)])
    return table(["step", "launches", "ncu", "without its flush", f"and less {1000 * launch_ms:.2f} µs a launch"], rows)


def render(run: Run) -> str:
    def error(trials: list[Trial]) -> str:
        return f"{_median_ms(trials) / run.ncu_ms[trials[0].step] - 1:+.1%}"

    def worst(trials: list[Trial]) -> str:
        most = len(run.select("forge", trials[0].step, "timed"))
        return f"{worst_error(trials):.2%}" + (f" ({len(trials)})" if len(trials) < most else "")

    def told(trials: list[Trial]) -> str:
        return f"{_count(trials, 'planted', 'failed')}, {_count(trials, 'strict', 'passed')}"

    efforts = []
    for timer in run.timers:
        timed = run.select(timer, None, "timed")
        efforts.append(f"{timer} {len(timed)} of {statistics.median(each.sampling_s for each in timed):.2f} s")
    spins = ", ".join(f"{1000 * spin.forge_ms:.2f} and {1000 * spin.ncu_ms:.2f}" for spin in run.spins)
    parts = [
        f"{run.hardware}, in {run.seconds:.0f} s. Trials of a step against itself: {', '.join(efforts)}.",
        f"ncu, in µs: {', '.join(f'{name} {1000 * time_ms:.4g}' for name, time_ms in run.ncu_ms.items())}.",
        f"Planted: {', '.join(f'{name} {plant.share:.3%}' for name, plant in run.plants.items())}.",
        *("The median time against ncu's:", _grid(run, error, "timed")),
        f"Spinning kernels by forge and by ncu, in µs: {spins}.",
        *("forge's distance from ncu:", _distance_explained(run) if run.spins else "not measured"),
        *("A step against itself, the worst error:", _grid(run, worst, "timed")),
        *(f"At {STRICT}, the planted slowdown fails, and the step passes:", _grid(run, told, "strict", "planted")),
        *("forge's intervals, and its median sampling times:", _forge_alone(run)),
    ]
    return "\n\n".join(parts)
