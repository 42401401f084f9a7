"""Measure each step's summed kernel time under Nsight Compute, which every timer is compared with."""

import csv
import io
import itertools
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from forgekernel.worker.hardware import nsight_command
from forgekernel.worker.windows.timeline import is_marker

from .steps import STEPS, Step

_METRIC = "gpu__time_duration.sum"
_REPEATS = 3


def start(steps: Sequence[Step], report: Path) -> subprocess.Popen[bytes]:
    """It imports and warms the steps, and then waits for `summed_ms`."""
    command = nsight_command.build([_METRIC], report, [sys.executable, "-m", __name__, *(step.name for step in steps)])
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=sys.stderr)


def summed_ms(steps: Sequence[Step], ncu: subprocess.Popen[bytes], report: Path) -> dict[str, float]:
    ncu.communicate()
    assert ncu.returncode == 0, report.read_text()
    text = report.read_text()
    units, *launches = csv.DictReader(io.StringIO(text[text.index('"ID"') :]))
    unit_ms = {"ns": 1e-6, "us": 1e-3, "ms": 1.0}[units[_METRIC]]
    sums_ms = [
        unit_ms * sum(float(launch[_METRIC].replace(",", "")) for launch in group)
        for marker, group in itertools.groupby(launches, lambda launch: is_marker(launch["Kernel Name"]))
        if not marker
    ]
    assert len(sums_ms) == _REPEATS * len(steps), sums_ms
    return {step.name: statistics.median(sums_ms[place :: len(steps)]) for place, step in enumerate(steps)}


def _profiled(steps: Sequence[Step]) -> None:
    import torch

    from forgekernel.worker.hardware.devices import Gpu

    from .callables import on_new_buffers

    gpu = Gpu()
    for step in steps:
        on_new_buffers(step)
    gpu.release()
    sys.stdin.read()
    for step in [*steps] * _REPEATS:
        run = on_new_buffers(step)
        # ncu saves all mapped memory around each kernel.
        gpu.release()
        with gpu.aside():
            torch.cuda.profiler.start()
        run()
        gpu.mark()
        gpu.synchronize()
        torch.cuda.profiler.stop()


if __name__ == "__main__":
    _profiled([step for step in STEPS if step.name in sys.argv[1:]])
