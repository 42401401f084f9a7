"""Time whole commands in turns, for the benchmarks that compare forge with another program."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path


def _run(command: list[str], workspace: Path | str, checkout: Path | None = None) -> tuple[float, float]:
    """Seconds and peak MB. `checkout` is the forge to import. The command may begin with NAME=VALUE."""
    # Bytecode is cached, as it is for an installed package.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    if checkout:
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(checkout), env.get("PYTHONPATH")]))
    if (name := command[0].partition("=")[0]).isupper():
        env[name], command = command[0].partition("=")[2], command[1:]
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        child = subprocess.Popen([sys.executable, *command], cwd=workspace, env=env, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if child.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(command)} exited with {child.returncode}:\n{output.read().decode(errors='replace')}")
    return seconds, usage.ru_maxrss * 1024 / 1e6


def add_against(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="another version of forge to time in turns")


def print_beside(commands: Sequence[str], workspace: Path, against: Path | None, samples: int) -> None:
    """Print the median time and peak memory of forge's commands, and beside them those of another checkout."""
    checkouts = [Path(__file__).parents[1], *([against.resolve()] if against else [])]
    for command in commands:
        arguments = ["-m", "forgekernel", *command.split()]
        rounds = [[_run(arguments, workspace, each) for each in checkouts] for _ in range(samples)]
        medians = [map(statistics.median, zip(*runs, strict=True)) for runs in zip(*rounds, strict=True)]
        cells = [f"{seconds:6.2f} s {peak_mb:5.0f} MB" for seconds, peak_mb in medians]
        print(f"  forge {command:36}{'   against '.join(cells)}", flush=True)


def compare(commands: dict[str, list[str]], samples: int, first: Sequence[list[str]] = ()) -> None:
    """Print the median time of Python with each list of arguments, and its ratio to the first one's.

    They share a new workspace, which `first` prepares. A round that is not counted warms the caches.
    """
    with tempfile.TemporaryDirectory() as workspace:
        for command in (*first, *commands.values()):
            _run(command, workspace)
        rounds = [[_run(command, workspace)[0] for command in commands.values()] for _ in range(samples)]
    medians_s = [statistics.median(times_s) for times_s in zip(*rounds, strict=True)]
    for name, median_s in zip(commands, medians_s, strict=True):
        print(f"{name:45} {median_s:7.3f} s  {median_s / medians_s[0]:.1f}×")
