"""How soon the commands that measure nothing answer, beside `python -c "import click"`."""

import argparse
import sys
from pathlib import Path

from .whole_commands import compare

FORGE = str(Path(sys.executable).with_name("forge"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--op", default="attention", help="its baseline is measured first (default: attention)")
    parser.add_argument("--samples", type=int, default=40, help="of each command, in turns (default: 40)")
    flags = parser.parse_args()
    show = [flags.op, "baseline", "--show"]
    commands = {'python -c "import click"': ["-c", "import click"]}
    commands |= {" ".join(["forge", *each]): [FORGE, *each] for each in (["--help"], show, [*show, "--json"])}
    compare(commands, flags.samples, first=[[FORGE, flags.op, "baseline", "--repeat", "1", "--no-ncu"]])


if __name__ == "__main__":
    main()
