"""Read a GPU's clocks, power, energy and throttle reasons. forge never sets them."""

import contextlib
import itertools
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..protocol.measurements import Clocks

# Where a shipped worker carries the client's nvidia-ml-py, for a host that has none.
VENDORED = "vendored"
POWER_CAP = "power cap"
# NVML's bit masks. An idle GPU (0x1) is not throttled.
_THROTTLE_REASONS = {
    0x2: "application clocks",
    0x4: POWER_CAP,
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
# NVML's compute modes other than the default, as nvidia-smi names them.
EXCLUSIVE_PROCESS = "Exclusive_Process"
_COMPUTE_MODES = {2: "Prohibited", 3: EXCLUSIVE_PROCESS}
_POLL_S = 0.005
_LEAST_TICKS = 4


class Sample(NamedTuple):
    sm_mhz: float | None
    memory_mhz: float | None
    power_w: float | None
    # NVML's bit mask of reasons.
    throttle: int | None


class Poll(NamedTuple):
    time_s: float
    joules: float | None
    sample: Sample


class Monitor:
    """One GPU as NVML sees it. Without NVML, or for a query that the GPU lacks, answers are None."""

    def __init__(self, gpu_uuid: str | None) -> None:
        self._handle = None
        self._samples: list[Sample] = []
        if gpu_uuid is None:
            return
        if (vendored := Path(__file__).parent.with_name(VENDORED)).is_dir() and str(vendored) not in sys.path:
            sys.path.append(str(vendored))
        with contextlib.suppress(ImportError):
            import pynvml

            self._nvml = pynvml
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                self._handle = pynvml.nvmlDeviceGetHandleByUUID(gpu_uuid)

    def _ask(self, query: Callable[[Any], Any]) -> Any:
        if self._handle is not None:
            with contextlib.suppress(self._nvml.NVMLError):
                return query(self._nvml)
        return None

    def driver(self) -> str | None:
        version: str | None = self._ask(lambda nvml: nvml.nvmlSystemGetDriverVersion())
        return version

    def compute_mode(self) -> str | None:
        """None for the default mode."""
        return _COMPUTE_MODES.get(self._ask(lambda nvml: nvml.nvmlDeviceGetComputeMode(self._handle)))

    def process_ids(self) -> list[int] | None:
        """None if NVML cannot list them, which is not the same as an idle GPU."""
        running = self._ask(lambda nvml: nvml.nvmlDeviceGetComputeRunningProcesses(self._handle))
        return None if running is None else [process.pid for process in running]

    def process_count(self) -> int:
        """The number of processes that are known to be on the GPU."""
        return len(self.process_ids() or ())

    def free_bytes(self) -> int:
        """The memory that is known to be free."""
        return int(self._ask(lambda nvml: nvml.nvmlDeviceGetMemoryInfo(self._handle).free) or 0)

    def _read(self) -> Sample:
        gpu = self._handle
        return Sample(
            sm_mhz=self._ask(lambda nvml: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM)),
            memory_mhz=self._ask(lambda nvml: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM)),
            power_w=self._ask(lambda nvml: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000),
            throttle=self._ask(lambda nvml: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu)),
        )

    def sample(self) -> None:
        if self._handle is not None:
            self._samples.append(self._read())

    def drain(self) -> Clocks | None:
        """The clocks of the samples since the last call."""
        samples, self._samples = self._samples, []
        return _clocks(samples)

    @contextlib.contextmanager
    def polling(self) -> Iterator[list[Poll]]:
        """The clocks recover within moments of a load's end, so a thread reads them while it lasts."""
        polls: list[Poll] = []
        done = threading.Event()

        def poll() -> None:
            while self._handle is not None and not done.wait(_POLL_S):
                joules = self._ask(lambda nvml: nvml.nvmlDeviceGetTotalEnergyConsumption(self._handle) / 1000)
                polls.append(Poll(time.time(), joules, self._read()))

        thread = threading.Thread(target=poll)
        thread.start()
        try:
            yield polls
        finally:
            done.set()
            thread.join()


def clocks_during(polls: Sequence[Poll], start_s: float, end_s: float) -> Clocks | None:
    """The power is None without an energy counter, since NVML's own figure is a mean over the last second."""
    inside = [poll for poll in polls if start_s <= poll.time_s <= end_s]
    # The counter moves ten times a second, so only the moments at which it moved can be timed.
    counted = [(poll.time_s, poll.joules) for poll in inside if poll.joules is not None]
    ticks = [now for before, now in itertools.pairwise(counted) if now[1] != before[1]]
    power_w = statistics.linear_regression(*zip(*ticks, strict=True)).slope if len(ticks) >= _LEAST_TICKS else None
    return _clocks([poll.sample._replace(power_w=power_w) for poll in inside])


def _clocks(samples: Sequence[Sample]) -> Clocks | None:
    """The medians of the samples, and every throttle reason among them."""
    if not samples:
        return None
    *figures, masks = ([each for each in column if each is not None] for column in zip(*samples, strict=True))
    sm_mhz, memory_mhz, power_w = (statistics.median(values) if values else None for values in figures)
    reasons = [name for bit, name in _THROTTLE_REASONS.items() if any(mask & bit for mask in masks)]
    return Clocks(sm_mhz, memory_mhz, power_w, reasons if masks else None)
