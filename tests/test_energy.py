"""Power and joules from NVML's energy counter, which moves ten times a second."""

from dataclasses import asdict

import pytest

from forgekernel.worker.coordinator.sustained import summary
from forgekernel.worker.hardware.nvml import Poll, Sample, clocks_during
from forgekernel.worker.protocol.measurements import Clocks
from forgekernel.worker.protocol.runtime import Block


def polls(counts=True):
    """100 W at full clocks for a second, and then 700 W at the cap. NVML's own power lags."""
    for time_s in (0.0093 * number for number in range(215)):
        tick_s, capped = int(time_s * 10) / 10, time_s >= 1
        joules = 5000 + 100 * min(tick_s, 1) + 700 * max(tick_s - 1, 0)
        sample = Sample(sm_mhz=1500 if capped else 1980, memory_mhz=2619, power_w=400, throttle=4 * capped)
        yield Poll(time_s, joules if counts else None, sample)


def test_power_and_clocks_are_those_of_the_span():
    expected = {"sm_mhz": 1500, "memory_mhz": 2619, "power_w": pytest.approx(700, rel=0.01)}
    assert asdict(clocks_during(list(polls()), 1.03, 1.78)) == expected | {"throttle_reasons": ["power cap"]}


def test_without_enough_of_the_counter_there_is_no_power():
    assert clocks_during(list(polls(counts=False)), 1.03, 1.78).power_w is None
    assert clocks_during(list(polls()), 1.03, 1.35).power_w is None
    assert clocks_during([], 1.03, 1.78) is None


def test_a_step_pays_for_the_idle_time_around_it():
    blocks = [(Block([time_ms], load=0.5), Clocks(None, None, 300, None)) for time_ms in (9.0, 1.9, 2.0)]
    assert (summary(blocks).ms, summary(blocks).joules) == (2.0, pytest.approx(1.2))
    assert summary([(blocks[0][0], None)]).joules is None
