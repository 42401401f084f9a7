"""Time seven steps with forge and with four other timers, on one GPU, and print how they compare.

It needs ncu, FlashAttention 3, Liger, fla and cuda-bench.
"""

import argparse
import contextlib
import importlib
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec

from forgekernel import verdict
from forgekernel.cards import Implementation

from . import tables, with_forge, with_ncu
from .records import Run, Trial
from .steps import PLANTED, STEPS, Step

_WHOLE_TRIALS = 2
# Of a long step at the default threshold, for each at the strict one. That makes 200 of a step against itself.
_GATE_SHARE = 0.75
# For each trial of forge's. Most get only a few, to save time, which flatters their worst error.
_PEER_TRIALS = {"do_bench": 1.0, "do_bench_cudagraph": 0.25, "torch.utils.benchmark": 0.1, "nvbench": 0.15}


def _with_forge(
    steps: Sequence[Step],
    pools: dict[str, with_forge.Pool],
    trials: int,
    planted: dict[str, Implementation],
    end: float,
) -> Iterator[list[Trial]]:
    """A step at a time. The trials at the strict threshold share the time until `end`."""
    most_s = verdict.REGIMES["burst"][1]
    strict_left = 2 * trials * len(planted)
    for step in steps:
        pool = pools[step.op]
        pool.open(step)
        found = [pool.whole() for _ in range(_WHOLE_TRIALS)]
        for _ in range(round(_GATE_SHARE * trials) if step.is_long else trials):
            found += pool.sample(["gate"] if step.is_long else ["timed", "gate"], most_s)
        for _ in range(trials if step.is_long else 0):
            for kinds, candidate in ((["timed", "strict"], None), (["planted"], planted[step.name])):
                # Most stop well before their limit, so each may take twice its share.
                budget_s = min(most_s, 2 * (end - time.monotonic()) / (strict_left + 1))
                found += pool.sample(kinds, budget_s, candidate)
                strict_left -= 1
        yield found


def _measure(steps: Sequence[Step], trials: int, folder: Path, end: float, *, peers: bool) -> Iterator[tuple[str, Run]]:
    """Names each part when it is done, with the run so far."""
    with contextlib.ExitStack() as stack:
        ncu = stack.enter_context(with_ncu.start(steps, folder / "ncu.csv"))
        pools = with_forge.start_pools(steps, folder, stack)
        # CUPTI stays attached to a process that has used it, and would slow the launches of this one's timers.
        spawn = multiprocessing.get_context("spawn")
        elsewhere = stack.enter_context(ProcessPoolExecutor(1, spawn, importlib.import_module, ("torch",)))
        # Any task starts it, but none from this file: a spawned process does not import a package's `__main__`.
        elsewhere.submit(int)
        # Imported only now, so that the other processes start meanwhile.
        from . import callables, with_peers

        with_peers.warm(steps)
        for pool in pools.values():
            pool.attach()
        run = Run(pool.hardware)
        yield "started", run
        run.ncu_ms = with_ncu.summed_ms(steps, ncu, folder / "ncu.csv")
        yield "ncu", run
        planted = {}
        for step in (step for step in steps if step.is_long):
            run.plants[step.name] = elsewhere.submit(callables.size_plant, PLANTED, run.ncu_ms[step.name]).result()
            planted[step.name] = step.planted(run.plants[step.name].cycles, folder)
        yield "plants", run
        for timer, share in _PEER_TRIALS.items() if peers else ():
            count = max(1, round(share * trials))
            if timer == "nvbench":
                run.trials += with_peers.run_nvbench(steps, count, planted, folder)
            else:
                run.trials += with_peers.run_timer(timer, steps, count, planted)
            yield timer, run
        for found in _with_forge(steps, pools, trials, planted, end):
            run.trials += found
            yield f"forge on {found[0].step}", run


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.side_by_side", description=__doc__)
    parser.add_argument("record", type=Path, help="the JSON file that keeps every trial")
    parser.add_argument("--trials", type=int, default=20, help="for each of forge's figures (default: 20)")
    parser.add_argument("--seconds", type=float, default=575, help="forge's trials hurry to end by then (default: 575)")
    parser.add_argument("--step", choices=[step.name for step in STEPS], help="time this one alone (default: all)")
    parser.add_argument("--no-peers", action="store_true", help="time with forge and ncu alone")
    parser.add_argument("--show", action="store_true", help="print the record's tables, and measure nothing")
    parser.add_argument("--plot", type=Path, help="draw the errors into this picture")
    flags, start = parser.parse_args(), time.monotonic()
    if not flags.show:
        with tempfile.TemporaryDirectory() as folder:
            steps, end = [step for step in STEPS if flags.step in (None, step.name)], start + flags.seconds
            for part, run in _measure(steps, flags.trials, Path(folder), end, peers=not flags.no_peers):
                run.seconds = time.monotonic() - start
                flags.record.write_bytes(msgspec.json.encode(run))
                print(f"[{run.seconds:.0f} s] {part}", file=sys.stderr)
    run = msgspec.json.decode(flags.record.read_bytes(), type=Run)
    print(tables.render(run))
    if flags.plot:
        from .plot import draw

        draw(run, flags.plot)


if __name__ == "__main__":
    main()
