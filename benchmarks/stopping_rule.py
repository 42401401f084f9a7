"""The gate's stopping rule on simulated pairs: how often is it wrong, and how soon does it stop? It needs no GPU."""

import argparse
import math
import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from forgekernel import verdict
from forgekernel.worker.coordinator.turns import FIRST_PAIRS, MOST_PAIRS, orders
from forgekernel.worker.stats.stopping import Comparison, Pair

STEP_MS = 1.0
PAIR_S = 0.02
# Standard deviations: of a block's time, of the ratio's bias from one placement of buffers, and of its bias from the
# two processes, which stays for a whole trial. The first two are those of GDN `t8k` on an H100.
BLOCK_NOISE = 0.0014
PLACEMENT_BIAS = 0.0015
PROCESS_BIAS = 0.0004

# The factor on a block's time, from the number of blocks before it and whether it is the candidate's.
Disturbance = Callable[[int, bool], float]


def steady(rng: random.Random) -> Disturbance:
    return lambda block, own: 1.0


def drift(rng: random.Random) -> Disturbance:
    """Both sides, by up to 0.2% a pair, along a wave."""
    period, phase = rng.uniform(200, 1000), rng.uniform(0, math.tau)
    return lambda block, own: 1 + 0.03 * math.sin(phase + math.tau * block / period)


def outliers(rng: random.Random) -> Disturbance:
    """One block in twenty takes up to three times as long."""
    return lambda block, own: rng.uniform(1.05, 3) if rng.random() < 0.05 else 1.0


def warm_up(rng: random.Random) -> Disturbance:
    """Both sides start 20% slow, and recover with a time constant of 2 to 20 pairs."""
    blocks = 2 * rng.uniform(2, 20)
    return lambda block, own: 1 + 0.2 * math.exp(-block / blocks)


def one_sided_warm_up(rng: random.Random) -> Disturbance:
    """One side alone starts 2 to 20% slow, which taking turns does not cancel."""
    cold, excess, blocks = rng.random() < 0.5, rng.uniform(0.02, 0.2), 2 * rng.uniform(2, 20)
    return lambda block, own: 1 + (own == cold) * excess * math.exp(-block / blocks)


def clock_fall(rng: random.Random) -> Disturbance:
    """By 15%, before the first look and perhaps between the two blocks of a pair."""
    at = rng.randrange(4, 20)
    return lambda block, own: 1 / 0.85 if block >= at else 1.0


def everything(rng: random.Random) -> Disturbance:
    parts = [make(rng) for make in (drift, outliers, warm_up, one_sided_warm_up, clock_fall)]
    return lambda block, own: math.prod(part(block, own) for part in parts)


SCENES = {each.__name__: each for each in (steady, drift, outliers, warm_up, one_sided_warm_up, clock_fall, everything)}


@dataclass(frozen=True)
class Rates:
    """Shares of the trials."""

    covered: float
    # `faster` or `slower`.
    directed: float
    passed: float
    failed: float
    median_pairs: float


def simulate(
    scene: str,
    speedup: float,
    min_speedup: float,
    trials: int,
    *,
    noise: float = BLOCK_NOISE,
    bias: float = PROCESS_BIAS,
) -> Rates:
    rng, sampling = random.Random(f"{scene} {speedup} {min_speedup}"), verdict.sampling("burst")
    covered, results = 0, []
    for _ in range(trials):
        disturbance, comparison = SCENES[scene](rng), Comparison("busy", min_speedup, sampling.looks, sampling.budget_s)
        own_ms, estimate = STEP_MS / speedup * rng.lognormvariate(0, bias), None
        stay, steps_ms, order = rng.randint(2, MOST_PAIRS), {}, orders([False, True], rng)
        while estimate is None:
            placement = (len(comparison.pairs) - FIRST_PAIRS) // stay
            if placement not in steps_ms:
                steps_ms[placement] = {False: STEP_MS, True: own_ms * rng.lognormvariate(0, PLACEMENT_BIAS)}
            times_ms = {
                own: steps_ms[placement][own] * disturbance(block, own) * rng.lognormvariate(0, noise)
                for block, own in enumerate(next(order), 2 * len(comparison.pairs))
            }
            estimate = comparison.add(Pair(times_ms[False], times_ms[True], placement=placement), PAIR_S)
        interval = estimate.interval
        covered += interval.low <= speedup <= interval.high
        results.append(
            replace(verdict.judge_speed(scene, "reference", interval, min_speedup), pairs=len(comparison.pairs))
        )
    return Rates(
        covered=covered / trials,
        directed=sum(each.verdict in ("faster", "slower") for each in results) / trials,
        passed=sum(each.passed for each in results) / trials,
        failed=sum(not each.passed and each.verdict != "inconclusive" for each in results) / trials,
        median_pairs=statistics.median(each.pairs or 0 for each in results),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="for each figure (default: 2000)")
    trials = parser.parse_args().trials
    print("| simulated | holds 1 | `faster` or `slower` | pairs | at 0.98: decided | at 0.97: fails |")
    print("|---|---|---|---|---|---|")
    for scene in SCENES:
        same, on, under = (simulate(scene, speedup, 0.98, trials) for speedup in (1.0, 0.98, 0.97))
        figures = f"{same.covered:.1%} | {same.directed:.1%} | {same.median_pairs:.0f} | {on.passed + on.failed:.1%}"
        print(f"| {scene.replace('_', ' ')} | {figures} | {under.failed:.1%} |")


if __name__ == "__main__":
    main()
