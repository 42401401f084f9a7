"""Time seven steps with forge and with four other timers, on one GPU, and print how they compare.

It needs ncu, FlashAttention 3, Liger, fla and cuda-bench, and takes over ten minutes on an H100 with a slow host.
"""

import argparse
import contextlib
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec

from . import tables, with_forge, with_ncu
from .records import Run
from .steps import PLANTED, STEPS

_WHOLE_TRIALS = 2
# For each trial of forge's. Most get only a few, to save time, which flatters their worst error.
_PEER_TRIALS = {"do_bench": 1.0, "do_bench_cudagraph": 0.25, "torch.utils.benchmark": 0.1, "nvbench": 0.15}


def _measure(trials: int, folder: Path, *, peers: bool) -> Iterator[Run]:
    """Gives the run so far after each of its parts."""
    with contextlib.ExitStack() as stack:
        ncu = stack.enter_context(with_ncu.start(folder / "ncu.csv"))
        pools = with_forge.start_pools(STEPS, folder, stack)
        # CUPTI stays attached to a process that has used it, and would slow the launches of this one's timers.
        elsewhere = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        # Imported only now, so that the other processes start meanwhile.
        from . import callables, with_peers

        with_peers.warm()
        for pool in pools.values():
            pool.attach()
        run = Run(pool.session.request["hardware"], with_ncu.summed_ms(ncu, folder / "ncu.csv"))
        planted = {}
        for step in STEPS:
            pool = pools[step.op]
            step_ms = pool.open(step)
            kinds = ["timed", "gate"]
            if step.is_long:
                run.plants[step.name] = elsewhere.submit(callables.size_plant, PLANTED, step_ms).result()
                planted[step.name] = step.planted(run.plants[step.name].cycles, folder)
                kinds += ["strict", "planted"]
            for kind in kinds * trials + ["whole"] * _WHOLE_TRIALS:
                run.trials.append(pool.trial(kind, planted[step.name] if kind == "planted" else None))
            yield run
    for timer, share in _PEER_TRIALS.items() if peers else ():
        count = max(1, round(share * trials))
        if timer == "nvbench":
            run.trials += with_peers.run_nvbench(count, planted, folder)
        else:
            run.trials += with_peers.run_timer(timer, count, planted)
        yield run


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.side_by_side", description=__doc__)
    parser.add_argument("record", type=Path, help="the JSON file that keeps every trial")
    parser.add_argument("--trials", type=int, default=20, help="for each of forge's figures (default: 20)")
    parser.add_argument("--no-peers", action="store_true", help="time with forge and ncu alone")
    parser.add_argument("--show", action="store_true", help="print the record's tables, and measure nothing")
    parser.add_argument("--plot", type=Path, help="draw the errors into this picture")
    flags, start = parser.parse_args(), time.monotonic()
    if not flags.show:
        with tempfile.TemporaryDirectory() as folder:
            for run in _measure(flags.trials, Path(folder), peers=not flags.no_peers):
                run.seconds = time.monotonic() - start
                flags.record.write_bytes(msgspec.json.encode(run))
                print(f"[{run.seconds:.0f} s] {run.trials[-1].timer}: {run.trials[-1].step}", file=sys.stderr)
    run = msgspec.json.decode(flags.record.read_bytes(), type=Run)
    print(tables.render(run))
    if flags.plot:
        from .plot import draw

        draw(run, flags.plot)


if __name__ == "__main__":
    main()
