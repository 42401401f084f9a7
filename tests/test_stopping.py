"""The stopping rule, on seeded simulated pairs."""

import contextlib
import itertools
import math
import os
import random
import subprocess
import sys
import time

import pytest

from benchmarks.stopping_rule import SCENES, simulate
from forgekernel import verdict
from forgekernel.worker.coordinator.cores import on_one_core
from forgekernel.worker.coordinator.turns import orders
from forgekernel.worker.stats import stopping
from forgekernel.worker.stats.intervals import trend
from forgekernel.worker.stats.stopping import Comparison, Pair

TRIALS = 300


@pytest.mark.parametrize("scene", SCENES)
def test_a_kernel_against_itself_is_seldom_called_faster_or_slower(scene):
    rates = simulate(scene, 1.0, 0.98, TRIALS)
    assert rates.covered >= 0.93 and rates.passed >= 0.99
    assert rates.directed <= (verdict.ERROR_RATE if scene == "everything" else 0.01)


@pytest.mark.parametrize("scene", SCENES)
def test_looking_repeatedly_at_a_kernel_on_the_threshold_keeps_the_error_rate(scene):
    rates = simulate(scene, 0.98, 0.98, TRIALS)
    assert rates.passed + rates.failed <= verdict.ERROR_RATE


def test_the_error_rate_holds_over_every_look_where_noise_dwarfs_the_allowance():
    rates = simulate("outliers", 0.98, 0.98, 100, noise=0.05)
    assert rates.median_pairs > 200 and rates.passed + rates.failed <= verdict.ERROR_RATE


def test_a_sure_verdict_stops_at_the_first_look():
    assert (rates := simulate("steady", 0.97, 0.98, TRIALS)).failed == 1 and rates.median_pairs == 8


def test_the_simulation_catches_a_rule_that_is_blind_to_trends_placements_or_the_process(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stopping, "trend", lambda *_: 0.0)
        assert simulate("one_sided_warm_up", 1.0, 0.98, 100).directed > 0.2
    with monkeypatch.context() as patch:
        patch.setattr(stopping, "_UNSEEN_PLACEMENTS", 0.0)
        assert simulate("steady", 1.0, 0.98, TRIALS, noise=0.0001).covered < 0.97
    monkeypatch.setattr("benchmarks.stopping_rule.PLACEMENT_BIAS", 0.0)
    monkeypatch.setattr(stopping, "_UNSEEN_PLACEMENTS", 0.0)
    assert simulate("steady", 1.0, 0.98, TRIALS, noise=0.0001).covered > 0.97
    monkeypatch.setattr(stopping, "placement_allowance", lambda *_: 0.0)
    assert simulate("steady", 1.0, 0.98, TRIALS, noise=0.0001).covered < 0.7


def test_the_interval_covers_the_processes_of_a_step_of_many_short_kernels(monkeypatch):
    """As measured of GDN `t256` on an H100."""
    monkeypatch.setattr("benchmarks.stopping_rule.STEP_MS", 0.054)
    rates = simulate("steady", 1.0, 0.98, 1000, noise=0.003, bias=0.0028)
    assert rates.covered >= 0.98 and rates.passed >= 0.99


def compare(pair_at, window="busy", threshold=0.98, last_at=math.inf, stay=1, spread=0.0):
    sampling = verdict.sampling("burst", "cpu" if window == "call" else "cuda")
    comparison, estimate = Comparison(window, threshold, sampling.looks, sampling.budget_s, spread=spread), None
    while estimate is None:
        count = len(comparison.pairs)
        estimate = comparison.add(pair_at(count)._replace(placement=count // stay), 0.04, last=count + 1 >= last_at)
    return estimate, len(comparison.pairs)


def test_a_warm_up_is_left_out_of_the_times_too():
    estimate, _ = compare(lambda count: Pair(1.0, 1 + 0.5 * math.exp(-count / 5)))
    assert estimate.candidate_ms == pytest.approx(1, abs=0.002) and estimate.interval.low < 1 < estimate.interval.high


def test_a_ratio_that_never_rests_is_inconclusive_and_says_so():
    estimate, pairs = compare(lambda count: Pair(1.0, 0.9 + count / 2000))
    result = verdict.judge_speed("w", "ref", estimate.interval, 0.98, estimate.limit)
    assert pairs >= 250 and result.verdict == "inconclusive"
    assert "kept moving" in result.sentence


def test_sampling_ends_once_only_the_allowance_is_in_the_way():
    estimate, pairs = compare(lambda count: Pair(0.9801, 1.0))
    assert (pairs, estimate.limit, estimate.interval.settles(0.98)) == (12, "allowance", False)


@pytest.mark.parametrize(("last_at", "pairs"), [(1, 8), (15, 15)])
def test_a_deadline_gets_an_interval_as_soon_as_there_is_one(last_at, pairs):
    assert compare(lambda count: Pair(1.0, 1 + 0.3 * (-1) ** count), last_at=last_at)[1] == pairs


def test_outliers_neither_make_a_trend_nor_hide_one():
    rising = [1 + count / 100 for count in range(12)]
    assert trend([3.0, *rising[1:-1], 0.3], 3) == pytest.approx(0.12, abs=0.01)
    assert trend([1.0] * 10 + [3.0, 3.0], 1.5) == 0


@pytest.mark.parametrize("pair", [Pair(4.0, 1.0, reference_wait_ms=3.1), Pair(1.0, 4.0, candidate_wait_ms=3.1)])
def test_waiting_for_a_core_neither_passes_nor_fails_a_kernel(pair):
    estimate, _ = compare(lambda count: pair, "call")
    result = verdict.judge_speed("w", "ref", estimate.interval, 0.98, estimate.limit)
    assert result.verdict == "inconclusive" and "wait for a CPU core" in result.sentence


@pytest.mark.parametrize("candidate_ms", [0.55, 1.0, 1.8])
def test_another_process_on_the_gpu_neither_passes_nor_fails_a_kernel(candidate_ms):
    estimate, pairs = compare(lambda count: Pair(1.0, candidate_ms, delay_ms=2.4 * (count % 6 == 0)))
    result = verdict.judge_speed("w", "ref", estimate.interval, 0.98, estimate.limit)
    assert (pairs, result.verdict) == (8, "inconclusive") and "Another process was using the GPU" in result.sentence


def test_one_stray_delay_costs_no_verdict():
    estimate, _ = compare(lambda count: Pair(1.0, 1.0, delay_ms=2.4 if count == 3 else 0.003))
    assert estimate.interval.low > 0.998 and estimate.delay_ms == 0


def test_pairs_that_share_a_placement_of_buffers_count_as_one():
    def width(stay):
        interval = compare(lambda count: Pair(1.0, [0.99, 1.02, 0.99][count // 4]), last_at=12, stay=stay)[0].interval
        return math.log(interval.high / interval.low)

    assert width(stay=4) > 1.9 * width(stay=1)


def test_two_placements_that_agree_do_not_resolve_a_quarter_of_a_percent():
    assert compare(lambda count: Pair(1.0, 1.0), threshold=0.9975, stay=6)[1] == 27
    assert compare(lambda count: Pair(1.0, 1.0), threshold=0.9975, stay=2)[1] == 8


def test_chance_errors_add_in_quadrature_and_a_bias_in_full():
    def high(spread):
        return compare(lambda count: Pair(1.0, 1.0), last_at=8, spread=spread)[0].interval.high

    assert (high(0.0), high(0.01)) == pytest.approx((1 + math.hypot(0.001, 0.001), 1.001 * 1.011), abs=1e-6)


def test_wide_scatter_on_a_gpu_is_watched_for_longer_although_the_verdict_is_sure():
    def pairs(window):
        return compare(lambda count: Pair(2.0, 1 + 0.05 * (count % 4 in (0, 3))), window)[1]

    assert (pairs("call"), pairs("busy")) == (12, 40)


def test_the_allowance_of_a_very_short_step_is_not_taken_for_a_disturbance():
    def pairs(scatter):
        return compare(lambda count: Pair(0.0026, 0.0013 * (1 + scatter * (count % 4 in (0, 3)))))[1]

    assert (pairs(0.002), pairs(0.05)) == (8, 40)


def test_each_order_of_the_sides_is_followed_by_its_reverse():
    taken = ["".join(each) for each in itertools.islice(orders("ab", random.Random(0)), 40)]
    assert set(zip(taken[::2], taken[1::2], strict=True)) == {("ab", "ba"), ("ba", "ab")}


@contextlib.contextmanager
def one_crowded_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    spin = "print(flush=True)\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) as rival:
        try:
            rival.stdout.readline()
            yield
        finally:
            rival.kill()
            os.sched_setaffinity(0, cores)


@pytest.mark.skipif(not os.access("/proc/thread-self/schedstat", os.R_OK), reason="this kernel does not count waits")
def test_the_call_window_tells_waiting_for_a_core_from_work_and_sleep():
    from forgekernel.worker.hardware.devices import Cpu
    from forgekernel.worker.windows import call

    def step():
        end = time.thread_time() + 0.05
        while time.thread_time() < end:
            pass
        time.sleep(0.05)

    with one_crowded_core():
        (time_ms,), (wait_ms,) = call.measure(Cpu(), [step], lambda result: None)
    assert wait_ms > 0 and time_ms - wait_ms > 95


def test_the_sides_share_a_core_for_one_pair_only():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as one, subprocess.Popen(["sleep", "600"]) as other:
        with on_one_core([one.pid, None, other.pid]):
            during = [os.sched_getaffinity(each.pid) for each in (one, other)]
            other.kill()
            other.wait()
        assert during[0] == during[1] and len(during[0]) == 1
        assert os.sched_getaffinity(one.pid) == os.sched_getaffinity(0)
