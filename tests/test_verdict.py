import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from forgekernel import verdict
from forgekernel.ncu import LineResult
from forgekernel.worker.stats.intervals import Interval, kept, ratio_interval

seeded = settings(derandomize=True, database=None, max_examples=60, deadline=None)
ratio_lists = st.lists(st.floats(0.01, 100), min_size=3, max_size=40)


def judged(low, high, min_speedup=0.98, name="w"):
    return verdict.judge_speed(name, "ref", Interval(low, (low * high) ** 0.5, high), min_speedup)


@seeded
@given(ratio_lists)
def test_the_estimate_is_scipys_trimmed_mean_and_swapping_sides_inverts_it(ratios):
    interval, swapped = ratio_interval(ratios, 2.0), ratio_interval([1 / each for each in ratios], 2.0)
    assert math.log(interval.estimate) == pytest.approx(stats.trim_mean([math.log(r) for r in ratios], 0.2), abs=1e-9)
    assert tuple(interval) == pytest.approx([1 / each for each in reversed(swapped)])


def test_looking_repeatedly_keeps_the_error_rate_despite_outliers():
    looks, rng = verdict.looks((12, 18, 27, 40, 60)), random.Random(0)
    assert looks[0][1] == pytest.approx(stats.t.ppf(1 - 0.025 / 6, kept(12) - 1))

    def ever_misses():
        ratios = [math.exp(rng.gauss(0, 0.5 if rng.random() < 0.05 else 0.02)) for _ in range(60)]
        return any(ratio_interval(ratios[:count], critical).settles(1.0) for count, critical in looks)

    assert sum(ever_misses() for _ in range(2000)) / 2000 <= verdict.ERROR_RATE


@pytest.mark.parametrize(
    ("low", "high", "min_speedup", "expected"),
    [
        (1.1, 1.2, 0.98, ("faster", True)),
        (0.98, 1.01, 0.98, ("same", True)),
        (0.985, 0.995, 0.98, ("slower", True)),
        (0.5, 0.6, 0.98, ("slower", False)),
        (0.97, 1.05, 0.98, ("inconclusive", False)),
        (1.1, 1.2, 1.5, ("faster", False)),
    ],
)
def test_direction_and_passing_are_separate(low, high, min_speedup, expected):
    result = judged(low, high, min_speedup)
    assert (result.verdict, result.passed) == expected


def test_the_worst_workload_decides():
    win, loss, doubt = judged(9, 10), judged(0.5, 0.6, name="loser"), judged(0.9, 1.1)
    top = verdict.overall([win, doubt, loss])
    assert (top["passed"], top["verdict"], top["speedup"] > 1) == (False, "slower", True)
    assert verdict.overall([win, doubt])["verdict"] == "inconclusive"
    assert verdict.overall([win, judged(0.99, 1.01)])["verdict"] == "same"


@pytest.mark.parametrize(
    ("low", "high", "expected"), [(0.95, 1, "faster"), (0.8, 1, "inconclusive"), (0.4, 0.5, "rejected")]
)
def test_less_gpu_time_needs_the_whole_step_to_keep_up(low, high, expected):
    result = verdict.with_whole_step(judged(2, 2.1), Interval(low, low, high), 0.9)
    assert (result.verdict, result.passed) == (expected, expected == "faster")


def test_doubt_about_an_ncu_line_never_softens_a_failure():
    failed, unknown = (LineResult("launches", status, None, None, "") for status in ("failed", "inconclusive"))
    assert verdict.with_ncu_lines(judged(2, 3), [failed, unknown]).verdict == "rejected"
    assert verdict.with_ncu_lines(judged(0.5, 0.6), [unknown]).verdict == "slower"
