"""How long `history` and `report` take on simulated histories, as whole commands.

python -m benchmarks.history_speed [SERIESxNIGHTS]...
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.simulation.series import simulate
from forgekernel.history import store
from forgekernel.workspace import Workspace

COMMANDS = ("simulated history", "simulated history --csv", "simulated history --json", "report")


def timed(command: str, folder: Path) -> tuple[float, float]:
    """Seconds by the clock, and of CPU time, which a busy machine moves less."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    arguments = [sys.executable, "-m", "forgekernel", *command.split()]
    subprocess.run(arguments, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    wall_s, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["100x365", "1000x365", "100x3650"])
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    for size in options.sizes:
        series, nights = map(int, size.split("x"))
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "forge.toml").touch()
            store.write(Workspace(folder).history_folder(), simulate(series, nights))
            print(f"{series} series over {nights} nights, simulated; medians of {options.repeat}")
            for command in COMMANDS:
                wall_s, cpu_s = zip(*(timed(command, folder) for _ in range(options.repeat)), strict=True)
                print(
                    f"  forge {command:26}{statistics.median(wall_s):6.2f} s ({statistics.median(cpu_s):.2f} s of CPU)"
                )
            print(f"  report.html has {(folder / 'report.html').stat().st_size / 1e6:.2f} MB", flush=True)


if __name__ == "__main__":
    main()
