"""Seeded histories that no GPU measured. Every point's key says `simulated`.

The noise follows an H100's paired comparisons of a kernel with itself. Each job draws its error anew from Student's t
with three degrees of freedom, whose worst of ten is about four times its median, as measured.
"""

import datetime
import math
import random
from dataclasses import dataclass
from typing import Literal

from forgekernel.archive.records import Reading
from forgekernel.history.records import SCHEMA_VERSION, Point, SeriesKey, Setting
from forgekernel.worker.protocol.measurements import Clocks
from forgekernel.worker.stats.stopping import placement_allowance

HARDWARE = "Simulated H100"
FIRST_NIGHT = datetime.datetime(2025, 1, 1, 2, tzinfo=datetime.UTC)
# The step's time in ms, the median error of its paired ratio, and its host time in ms.
STEPS = {
    "rms-norm-fwd": (0.0253, 0.0034, 0.124),
    "fa3-fwd": (0.401, 0.0003, 0.083),
    "fa3-train": (1.66, 0.0004, 0.717),
    "gdn-t256": (0.055, 0.0012, 3.5),
    "gdn-t8k": (1.226, 0.0012, 3.741),
    "liger-ce": (3.705, 0.0010, 4.384),
}
_MEDIAN_OF_T3 = 0.765
# Four GPUs take the jobs at random, and each job's speed varies besides. Both sides of a pair feel that alike.
_GPU_SPEEDS = (1.0, 1.008, 0.994, 1.003)
_JOB_SPREAD = 0.003
_NIGHTS_A_RELEASE = 90
_NIGHTS_AN_EDIT = 20


@dataclass(frozen=True)
class Plant:
    """From `night` on a time is longer by `size`: the kernel's, each week for a drift; the reference's; or GPU 0's."""

    kind: Literal["step", "drift", "reference", "machine"]
    night: int
    size: float


class SimulatedSeries:
    """New releases of torch and edits of the kernel come regularly, and move nothing unless it is planted."""

    def __init__(self, number: int, seed: int, plant: Plant | None = None, op: str = "simulated") -> None:
        self.plant, self._number = plant, number
        self._dice = random.Random(f"{seed}/{number}")
        workload = list(STEPS)[number % len(STEPS)]
        self._time_ms, self._error, self._host_ms = STEPS[workload]
        self._speedup = 1.8 if plant else self._dice.uniform(1.0, 2.0)
        self.key = SeriesKey(
            op=op,
            source="nightly",
            candidate=f"kernels/k{number // len(STEPS)}.py",
            workload=workload,
            definition="simulated",
            hardware=HARDWARE,
            phase="train",
            regime="burst",
            window="busy",
            simulated=True,
        )

    def _factor(self, kind: str, night: int) -> float:
        if self.plant is None or self.plant.kind != kind or night < self.plant.night:
            return 1.0
        return math.pow(1 + self.plant.size, (night - self.plant.night) / 7 if kind == "drift" else 1)

    def _t3(self) -> float:
        return self._dice.gauss() / math.sqrt(self._dice.gammavariate(1.5, 2) / 3)

    def measure(self, night: int, job: int = 0, *, red: bool = False) -> Point:
        gpu = self._dice.randrange(len(_GPU_SPEEDS))
        machine = _GPU_SPEEDS[gpu] * math.exp(_JOB_SPREAD * self._t3())
        machine *= self._factor("machine", night) if gpu == 0 else 1.0
        error = math.exp(self._error / _MEDIAN_OF_T3 * self._t3())
        candidate_ms = self._time_ms * machine * self._factor("step", night) * self._factor("drift", night) * error
        reference_ms = self._time_ms * self._speedup * machine * self._factor("reference", night)
        speedup = reference_ms / candidate_ms
        # About as wide as a nightly's: the allowance, that for its few placements, and the scatter of its pairs.
        margin = 1 + math.hypot(placement_allowance("busy", self._time_ms), 0.0012, 1.5 * self._error)
        created = FIRST_NIGHT + datetime.timedelta(days=night, minutes=job)
        run = f"{created:%Y%m%d}-020000-simulated"
        clocks = Clocks(1980.0, 2619.0, 410.0, [])
        return Point(
            schema_version=SCHEMA_VERSION,
            id=f"{self.key.op}-{self._number}-{night}-{job}",
            run=run,
            created=created.isoformat(),
            job=f"{run}-{job}",
            key=self.key,
            setting=self._setting(night, gpu),
            verdict="faster" if speedup > margin else "slower" if speedup * margin < 1 else "same",
            passed=True,
            red="slower" if red else None,
            speedup=speedup,
            speedup_low=speedup / margin,
            speedup_high=speedup * margin,
            candidate_ms=candidate_ms,
            reference_ms=reference_ms,
            contended=False,
            clocks=clocks,
            reading=self._reading(candidate_ms, clocks),
        )

    def _setting(self, night: int, gpu: int) -> Setting:
        edit = (night + self._number) // _NIGHTS_AN_EDIT + 1000 * (self._factor("step", night) != 1)
        return Setting(
            commit=f"{(night + 1) * 2654435761 % 16**8:08x}" * 5,
            source_hash=f"{self._number:06x}{edit:06x}",
            reference="library",
            library="1.0" if self._factor("reference", night) == 1 else "1.1",
            torch=f"2.{11 + night // _NIGHTS_A_RELEASE}.0",
            triton="3.7.1",
            cuda="13.0",
            driver="580.178.04",
            python="3.12.3",
            timing_method=1,
            backend="simulated",
            host=f"node-{gpu // 2}",
            gpu_uuid=f"GPU-simulated-{gpu}",
        )

    def _reading(self, busy_ms: float, clocks: Clocks) -> Reading:
        pipelined_ms, host_ms = max(1.05 * busy_ms, 1.02 * self._host_ms), self._host_ms
        windows = {"busy": busy_ms, "graph": 1.01 * busy_ms, "pipelined": pipelined_ms, "host": host_ms}
        tflops, gbps = (580.0, 400.0) if self.key.workload.startswith("fa3") else (12.0, 2400.0)
        tflops, gbps = tflops * self._time_ms / busy_ms, gbps * self._time_ms / busy_ms
        return Reading(
            workload=self.key.workload,
            reference=None,
            phase="train",
            windows=dict(windows, call=pipelined_ms + 0.02),
            missing={},
            host_bound_ratio=host_ms / pipelined_ms,
            peak_memory_bytes=int(self._time_ms * 4e8),
            tflops=tflops,
            gbps=gbps,
            mfu=tflops / 9.89,
            bandwidth_pct=gbps / 33.5,
            clocks=clocks,
        )


def simulate(series: int = 100, nights: int = 365, *, seed: int = 0, op: str = "simulated") -> list[Point]:
    """A history to draw and to time. Series 1 has a step, 2 a drift, and 4 a faster reference.

    Its points are marked red from what was planted. `benchmarks/nightly_simulation.py` has the nightly decide.
    """
    plants = {
        1: Plant("step", nights - 1 - nights // 10, 0.03),
        2: Plant("drift", nights // 2, 0.005),
        4: Plant("reference", max(nights - 3, 1), -0.08),
    }
    red_from = {1: plants[1].night, 2: plants[2].night + 28}
    made = [SimulatedSeries(number, seed, plants.get(number), op) for number in range(series)]
    return [
        each.measure(night, red=night >= red_from.get(number, nights))
        for night in range(nights)
        for number, each in enumerate(made)
    ]
