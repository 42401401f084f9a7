"""False reds and detection of the nightly's decision on SIMULATED histories. No GPU measures anything here.

python -m benchmarks.nightly_simulation [--seeds 10] [--first-seed 100] [--series 100] [--nights 365]
"""

import argparse
import collections
import datetime
import math
import random
import statistics

from benchmarks.simulation.replay import replay
from benchmarks.simulation.series import FIRST_NIGHT, Plant, SimulatedSeries
from forgekernel.history.analysis import analyse


def false_reds(seed: int, series: int, nights: int) -> None:
    """A fifth of the series meet a faster reference, and another fifth a slow GPU. No kernel changes."""
    dice, reds, alarms, jobs = random.Random(seed), set(), 0, 0
    for number in range(series):
        at = dice.randrange(1, nights)
        plant = {0: Plant("reference", at, -0.08), 1: Plant("machine", at, 0.06)}.get(number % 5)
        done = replay(SimulatedSeries(number, seed, plant), nights, grid=series)
        reds |= set(done.red_nights)
        alarms += sum(night - 1 not in done.red_nights for night in done.red_nights)
        jobs += len(done.points)
    extra = jobs / series / nights - 1
    print(f"seed {seed}: {alarms} false alarms, {len(reds)} red nights; {extra:.2%} more jobs to confirm", flush=True)


def detection(label: str, kind: str, size: float, seeds: range, series: int, nights: int) -> None:
    """Each series gets the fault on a night of its own. A delay of 1 is that very night, and `inf` is never."""
    delays: dict[str, list[float]] = collections.defaultdict(list)
    placed = shaped = 0
    for seed in seeds:
        dice = random.Random(seed)
        for number in range(series):
            at = dice.randrange(1, nights if kind == "step" else nights // 2)
            made = SimulatedSeries(number, seed, Plant("step" if kind == "step" else "drift", at, size))
            done = replay(made, at + nights, grid=series, until_red=True)
            found = next((night for night in done.red_nights if night >= at), math.inf)
            delays[made.key.workload].append(found - at + 1)
            for finding in (each for each in analyse(done.points).findings if each.red):
                shaped += finding.shape == kind
                placed += str(finding.since)[:10] == f"{FIRST_NIGHT + datetime.timedelta(days=at):%F}"
    every = [delay for each in delays.values() for delay in each]
    print(f"{label}, {len(every)} trials: told as a {kind} {shaped} times")
    if kind == "step":
        print(f"  red within 2 nights {sum(each <= 2 for each in every)}; placed on the right night {placed}")
    for workload, each in delays.items():
        print(
            f"  {workload}: red after a median of {statistics.median(each):g} nights, at most {max(each)}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100, help="the thresholds were chosen on seeds 0 to 15")
    parser.add_argument("--series", type=int, default=100)
    parser.add_argument("--nights", type=int, default=365)
    size = parser.parse_args()
    seeds = range(size.first_seed, size.first_seed + size.seeds)
    print(f"SIMULATED: {size.series} series over {size.nights} nights")
    for seed in seeds:
        false_reds(seed, size.series, size.nights)
    detection("A step of 3%", "step", 0.03, seeds, size.series, size.nights)
    detection("A drift of 0.5% a week", "drift", 0.005, seeds, size.series, size.nights)
    detection("A fall from 1.8× to 1.5×", "step", 0.2, seeds[:1], size.series, size.nights)


if __name__ == "__main__":
    main()
