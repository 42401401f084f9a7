"""Time whole commands in turns, for the benchmarks that compare forge with another program."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence


def _run_s(command: list[str], workspace: str) -> float:
    # Bytecode is cached, as it is for an installed package.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *command], cwd=workspace, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start


def compare(commands: dict[str, list[str]], samples: int, first: Sequence[list[str]] = ()) -> None:
    """Print the median time of Python with each list of arguments, and its ratio to the first one's.

    They share a new workspace, which `first` prepares. A round that is not counted warms the caches.
    """
    with tempfile.TemporaryDirectory() as workspace:
        for command in (*first, *commands.values()):
            _run_s(command, workspace)
        rounds = [[_run_s(command, workspace) for command in commands.values()] for _ in range(samples)]
    medians_s = [statistics.median(times_s) for times_s in zip(*rounds, strict=True)]
    for name, median_s in zip(commands, medians_s, strict=True):
        print(f"{name:45} {median_s:7.3f} s  {median_s / medians_s[0]:.1f}×")
