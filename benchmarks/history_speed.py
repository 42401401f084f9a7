"""How long `history` and `report` take on simulated histories, as whole commands.

python -m benchmarks.history_speed [SERIESxNIGHTS]...
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.simulation.series import simulate
from benchmarks.whole_commands import add_against, print_beside
from forgekernel.history import store
from forgekernel.workspace import Workspace

COMMANDS = ("simulated history", "simulated history --csv", "simulated history --json", "report")


def write_history(folder: Path, series: int, nights: int) -> None:
    (folder / "forge.toml").touch()
    store.write(Workspace(folder).history_folder(), simulate(series, nights))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["100x365", "1000x365", "100x3650"])
    parser.add_argument("--repeat", type=int, default=3)
    add_against(parser)
    options = parser.parse_args()
    for size in options.sizes:
        series, nights = map(int, size.split("x"))
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            # A child's peak memory starts from its parent's, so this process must stay small.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_history, folder, series, nights).result()
            print(f"{series} series over {nights} nights, simulated; medians of {options.repeat}")
            print_beside(COMMANDS, folder, options.against, options.repeat)
            print(f"  report.html has {(folder / 'report.html').stat().st_size / 1e6:.2f} MB", flush=True)


if __name__ == "__main__":
    main()
