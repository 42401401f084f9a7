"""Measure each step's summed kernel time under Nsight Compute, which every timer is compared with."""

import csv
import functools
import io
import itertools
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from forgekernel.worker.hardware import nsight_command
from forgekernel.worker.windows.timeline import is_marker

from .records import KernelSum
from .steps import SPIN_CYCLES, STEPS, Step

_METRIC = "gpu__time_duration.sum"
_REPEATS = 3


def start(steps: Sequence[Step], report: Path, *flags: str) -> subprocess.Popen[bytes]:
    """It imports and warms the steps, and then waits for `kernel_sums`."""
    program = [sys.executable, "-m", __name__, *(step.name for step in steps)]
    command = nsight_command.build([_METRIC], report, [*flags, *program])
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=sys.stderr)


def kernel_sums(steps: Sequence[Step], ncu: subprocess.Popen[bytes], report: Path) -> list[KernelSum]:
    """Those of the steps, and then of the spins."""
    ncu.communicate()
    assert ncu.returncode == 0, report.read_text()
    text = report.read_text()
    units, *launches = csv.DictReader(io.StringIO(text[text.index('"ID"') :]))
    unit_ms = {"ns": 1e-6, "us": 1e-3, "ms": 1.0}[units[_METRIC]]
    times_ms = [
        [unit_ms * float(launch[_METRIC].replace(",", "")) for launch in group]
        for marker, group in itertools.groupby(launches, lambda launch: is_marker(launch["Kernel Name"]))
        if not marker
    ]
    count = len(steps) + len(SPIN_CYCLES)
    assert len(times_ms) == _REPEATS * count, times_ms
    return [KernelSum(statistics.median(map(sum, times_ms[each::count])), len(times_ms[each])) for each in range(count)]


def _profiled(steps: Sequence[Step]) -> None:
    import torch

    from forgekernel.worker.hardware.devices import Gpu

    from .callables import on_new_buffers

    gpu = Gpu()
    for step in steps:
        on_new_buffers(step)
    gpu.release()
    sys.stdin.read()
    for each in [*steps, *SPIN_CYCLES] * _REPEATS:
        run = on_new_buffers(each) if isinstance(each, Step) else functools.partial(torch.cuda._sleep, each)
        # ncu saves all mapped memory around each kernel.
        gpu.release()
        with gpu.aside():
            gpu.flush_l2()
        torch.cuda.profiler.start()
        run()
        gpu.mark()
        gpu.synchronize()
        torch.cuda.profiler.stop()


if __name__ == "__main__":
    _profiled([step for step in STEPS if step.name in sys.argv[1:]])
