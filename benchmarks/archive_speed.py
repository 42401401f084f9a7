"""How long `list` and `baseline --show` take with many baselines of one operator, as whole commands.

Every record is as large as the operator's committed one, and lists all the records before it. They are either copies
of that one, which apply to an H100 only, or have this machine's environment, so that all of them compete as the target.
"""

import argparse
import datetime
import os
import random
import tempfile
from pathlib import Path

from msgspec.structs import replace

import forgekernel
from benchmarks.whole_commands import add_against, print_beside
from forgekernel.archive import store
from forgekernel.workspace import Workspace


def write_archive(folder: Path, op: str, count: int, *, apply_here: bool) -> None:
    operator = Workspace(folder).operator(op)
    record = store.read_all(operator)[0].baseline
    options = forgekernel.Options(workspace=folder)
    own = forgekernel.measure_baseline(op, repeat=1, ncu=False, options=options).baseline
    if apply_here:
        record = replace(own, runs=record.runs, signatures=record.signatures, ncu=record.ncu)
    dice, names = random.Random(0), list[str]()
    for day in range(count, 0, -1):
        created = datetime.datetime.fromisoformat(own.created) - datetime.timedelta(days=day)
        factor = dice.uniform(0.98, 1.02)
        readings = [
            replace(each, windows={name: time_ms and time_ms * factor for name, time_ms in each.windows.items()})
            for each in record.readings
        ]
        copy = replace(record, created=created.isoformat(), readings=readings, earlier_records=list(names))
        names.append(store.write(operator, copy).name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--op", default="rms_norm")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--repeat", type=int, default=3)
    add_against(parser)
    flags = parser.parse_args()
    # The one baseline that is measured then takes seconds, and disturbs nothing on a GPU.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    for apply_here in (False, True):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "forge.toml").touch()
            write_archive(folder, flags.op, flags.count, apply_here=apply_here)
            size_mb = sum(each.stat().st_size for each in folder.glob("operators/*/baselines/*.json")) / 1e6
            print(f"{flags.count} baselines of {'this' if apply_here else 'another'} machine, {size_mb:.0f} MB")
            show = f"{flags.op} baseline --show"
            print_beside(["list", show, f"{show} --json"], folder, flags.against, flags.repeat)


if __name__ == "__main__":
    main()
