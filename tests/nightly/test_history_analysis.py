"""The nightly's decision and the three questions, on simulated histories."""

import math
import random

import pytest
from msgspec.structs import replace
from scipy.special import stdtr

from benchmarks.simulation.replay import replay
from benchmarks.simulation.series import Plant, SimulatedSeries
from forgekernel.history import limits
from forgekernel.history.analysis import analyse
from forgekernel.history.frame import frame_of
from forgekernel.history.records import Acceptance
from forgekernel.history.regression import decide

SHORT_STEP, LONG_STEP = 0, 2


def series(plant=None, seed=0, number=LONG_STEP):
    return SimulatedSeries(number, seed, plant)


def scaled(point, *, own=1.0, other=1.0, **setting):
    speedups = {name: getattr(point, name) * other / own for name in ("speedup", "speedup_low", "speedup_high")}
    times = {"candidate_ms": point.candidate_ms * own, "reference_ms": point.reference_ms * other}
    return replace(point, setting=replace(point.setting, **setting), **speedups, **times)


class Altered(SimulatedSeries):
    """`from_night` says how the points of each night and all later ones are `scaled`."""

    def __init__(self, from_night, plant=None):
        super().__init__(LONG_STEP, 0, plant)
        self._from_night = from_night

    def measure(self, night, job=0):
        point = super().measure(night, job)
        for first, change in self._from_night.items():
            point = scaled(point, **change) if night >= first else point
        return point


def findings(points, acceptances=()):
    return [(each.kind, each.problem, each.red) for each in analyse(points, acceptances).findings]


def test_the_bar_shares_one_false_red_a_year_among_the_grid():
    for grid in (100, 1000, 10_000):
        assert stdtr(4, -limits.critical(grid)) ** 3 * grid * 365 == pytest.approx(1)


def test_quiet_series_are_never_red():
    assert [replay(series(number=number), 120).red_nights for number in range(12)] == [[]] * 12


@pytest.mark.parametrize("night", [1, 2, 40, 90])
def test_a_step_of_three_percent_is_red_at_once_and_placed(night):
    done = replay(series(Plant("step", night, 0.03)), night + 1)
    (finding,) = analyse(done.points).findings
    assert done.red_nights == [night]
    assert len(done.points) == night + 2
    assert (finding.kind, finding.shape, finding.since) == ("kernel", "step", done.points[night].created)
    assert finding.size == pytest.approx(0.03, abs=0.005)
    assert "source_hash" in [each.what for each in finding.differences]


@pytest.mark.parametrize("night", [399, 400, 401, 850])
def test_a_step_is_found_once_in_a_history_of_years(night):
    made = series(Plant("step", night, 0.03))
    (changed,) = analyse([made.measure(each) for each in range(900)]).series
    assert [(each.shape, each.index) for each in changed.changes] == [("step", night)]


def test_one_slow_job_is_cleared_by_a_fresh_one():
    made = series()
    earlier, slow = replay(made, 10).points, scaled(made.measure(10), own=1.2)
    assert decide(earlier, [], [slow], 100) == "suspect"
    assert decide(earlier, [], [slow, made.measure(10, 1)], 100) == "clear"


@pytest.mark.parametrize(("night", "luck"), [(0, 0.98), (5, 0.8)])
def test_one_lucky_job_is_no_level(night, luck):
    assert replay(Altered({night: {"own": luck}, night + 1: {"own": 1 / luck}}), 30).red_nights == []


def test_a_slowdown_that_no_edit_explains_is_red_after_one_night_too():
    assert replay(Altered({1: {"own": 1.03}}), 30).red_nights == list(range(1, 30))


def test_a_regression_stays_red_through_releases_until_it_is_mended():
    made = Altered({100: {"other": 1.1, "library": "2"}, 150: {"own": 1 / 1.03}}, Plant("step", 1, 0.03))
    assert replay(made, 160).red_nights == list(range(1, 150))


def test_an_accepted_slowdown_is_the_new_level_and_no_licence_for_more():
    made = series(Plant("step", 10, 0.05))
    points = replay(made, 13).points
    accepted = [Acceptance(id="a", created=points[-1].created, key=made.key, run=points[-1].run, reason="safer")]
    assert findings(points, accepted) == []
    assert [each.accepted for each in analyse(points, accepted).series[0].changes] == ["safer"]
    assert decide(points, accepted, [made.measure(13)], 100) == "clear"
    assert decide(points, accepted, [scaled(made.measure(13, job), own=1.03) for job in range(3)], 100) == "slower"


def test_a_gain_that_is_lost_again_is_red():
    made = Altered({10: {"own": 0.9, "source_hash": "better"}, 11: {"own": 1 / 0.9, "source_hash": "worse"}})
    assert replay(made, 12).red_nights == [11]


@pytest.mark.parametrize("number", [SHORT_STEP, LONG_STEP])
def test_half_a_percent_a_week_is_caught_and_told_as_a_drift(number):
    done = replay(series(Plant("drift", 30, 0.005), number=number), 150)
    trends = analyse(done.points)
    assert 30 < done.red_nights[0] < 75
    assert [(each.shape, each.red) for each in trends.findings] == [("drift", True)]
    drift = max(trends.series[0].changes, key=lambda each: each.size)
    assert (drift.cause, drift.shape) == ("kernel", "drift")
    assert drift.per_week == pytest.approx(0.005, rel=0.3)


@pytest.mark.parametrize("plant", [Plant("step", 20, 0.2), Plant("drift", 20, 0.02)])
def test_a_fall_from_1_8_to_1_5_is_red_though_every_gate_passes(plant):
    done = replay(series(plant), 85)
    assert done.points[-1].speedup == pytest.approx(1.5, abs=0.02)
    assert findings(done.points) == [("kernel", "slower", True)]


@pytest.mark.parametrize("named", [{"library": "2"}, {"torch": "3"}, {"driver": "600"}, {"reference": "fa4"}, {}])
def test_a_faster_reference_is_named_and_is_not_red(named):
    done = replay(Altered({8: {"other": 0.9, **named}}), 10)
    (finding,) = analyse(done.points).findings
    assert (done.red_nights, finding.kind, finding.red) == ([], "reference", False)
    assert finding.size == pytest.approx(-0.1, abs=0.01)
    assert {each.what: each.after for each in finding.differences} == named


def test_a_later_release_does_not_count_an_earlier_move_again():
    made = Altered({10: {"other": 0.9, "library": "2"}, 20: {"own": 1.015, "other": 1.015, "torch": "3"}})
    done = replay(made, 30)
    assert done.red_nights == []
    assert [(each.cause, each.index) for each in analyse(done.points).series[0].changes] == [("reference", 10)]


def test_a_release_that_slows_only_the_kernel_is_red_and_named():
    done = replay(Altered({10: {"own": 1.05, "triton": "4"}}), 11)
    (finding,) = analyse(done.points).findings
    assert (finding.kind, finding.red) == ("kernel", True)
    assert "Triton 3.7.1 → 4" in finding.sentence


def test_a_reference_that_moves_hides_no_regression_of_the_same_night():
    done = replay(Altered({10: {"own": 1.1, "other": 0.9, "library": "2"}}), 11)
    assert findings(done.points) == [("kernel", "slower", True), ("reference", "moved", False)]
    assert frame_of(analyse(done.points).series)["change_cause"].dropna().tolist() == ["kernel"]


def test_a_reference_that_gains_a_little_with_each_release_is_not_the_kernels_fault():
    releases = {night: {"other": 0.998, "torch": f"dev{night}"} for night in range(1, 80, 2)}
    assert replay(Altered(releases), 80).red_nights == []
    assert replay(Altered(releases, Plant("step", 60, 0.03)), 80).red_nights == list(range(60, 80))
    fixed = Altered(releases | {62: {"own": 1 / 1.03}}, Plant("step", 60, 0.03))
    assert replay(fixed, 80).red_nights == [60, 61]
    assert replay(Altered(releases, Plant("drift", 0, 0.005)), 80).red_nights


def test_a_slow_gpu_is_named_and_is_not_red():
    runs = [replay(series(Plant("machine", 20, 0.06), number=number), 30) for number in range(1, 13)]
    (finding,) = analyse([point for each in runs for point in each.points]).findings
    assert not any(each.red_nights for each in runs)
    assert (finding.kind, finding.subject, finding.red) == ("machine", "node-0 (GPU-simulated-0)", False)


def test_machines_with_different_drivers_are_not_compared():
    def fleet(driver):
        made = series()
        slow = {"own": 1.1, "other": 1.1, "host": "b", "gpu_uuid": "B", "driver": driver}
        return [scaled(made.measure(n), **slow if n % 2 else {"host": "a", "gpu_uuid": "A"}) for n in range(20)]

    assert findings(fleet("580.178.04")) == [("machine", "slow", False)]
    assert findings(fleet("570")) == []


def test_a_noisy_cpu_is_not_red():
    class Cpu(SimulatedSeries):
        def measure(self, night, job=0):
            load, bias = math.exp(dice.gauss(0, 0.3)), math.exp(dice.gauss(0, 0.04))
            point = scaled(super().measure(night, job), own=load * bias, other=load)
            return replace(point, key=replace(point.key, window="call"))

    dice = random.Random(0)
    assert [replay(Cpu(number, 0), 30).red_nights for number in range(30)] == [[]] * 30


def test_daytime_gates_and_other_hardware_are_series_of_their_own():
    made = series()
    points = replay(made, 5).points
    for name, value in {"source": "gate", "hardware": "H200", "regime": "sustained", "definition": "new"}.items():
        points.append(replace(scaled(made.measure(5), own=2), key=replace(made.key, **{name: value})))
    trends = analyse(points)
    assert sorted(len(each.points) for each in trends.series) == [1, 1, 1, 1, 5]
    assert trends.findings == []


@pytest.mark.parametrize(
    ("from_night", "accepted"),
    [
        ({2: {"own": 1.5}, 4: {"own": 1 / 1.5}}, None),
        ({2: {"own": 1.5}, 4: {"own": 1 / 1.5}}, 2),
        ({0: {"own": 1.5}, 4: {"own": 1 / 1.5}}, None),
    ],
    ids=["red and fixed", "accepted and fixed", "slow at first"],
)
def test_a_new_slowdown_is_not_blamed_on_one_that_was_mended(from_night, accepted):
    edits = {night: change | {"source_hash": str(night)} for night, change in (from_night | {6: {"own": 1.5}}).items()}
    made, points, acceptances = Altered(edits), [], []
    for night in range(7):
        jobs = [made.measure(night, job) for job in range(3)]
        red = "slower" if decide(points, acceptances, jobs, 100) == "slower" else None
        points += [replace(each, red=red) for each in jobs]
        if night == accepted:
            acceptances.append(Acceptance(id="a", created=jobs[0].created, key=made.key, run=jobs[0].run, reason="why"))
    (finding,) = analyse(points, acceptances).findings
    assert finding.since == jobs[0].created
    assert [(each.before, each.after) for each in finding.differences if each.what == "source_hash"] == [("4", "6")]
