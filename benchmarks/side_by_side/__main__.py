"""Time seven steps with forge and with four other timers, on one GPU, and print how they compare.

It needs ncu, FlashAttention 3, Liger, fla and cuda-bench.
"""

import argparse
import contextlib
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec

from forgekernel.cards import Implementation

from . import tables, with_forge, with_ncu
from .records import Run, Spin, Trial, worst_error
from .steps import FEW_TRIALS, PLANTED, SPIN_CYCLES, STEPS, Step

_WHOLE_TRIALS = 2


def _with_forge(pool: with_forge.Pool, step: Step, trials: int, planted: Implementation | None) -> list[Trial]:
    pool.open(step)
    found = [pool.whole() for _ in range(_WHOLE_TRIALS)]
    for _ in range(trials):
        found += pool.sample(["timed", "gate"])
    for _ in range(min(trials, FEW_TRIALS) if planted else 0):
        found += pool.sample(["strict"]) + pool.sample(["planted"], planted)
    return found


def _best_of_peers(run: Run, steps: Sequence[Step]) -> dict[str, float]:
    """The least of their worst errors on each step, before forge has any trials."""
    return {
        step.name: min(worst_error(own) for timer in run.timers if (own := run.select(timer, step.name, "timed")))
        for step in steps
    }


def _measure(steps: Sequence[Step], trials: int, folder: Path, *, peers: bool) -> Iterator[tuple[str, Run]]:
    """Names each part when it is done, with the run so far."""
    with contextlib.ExitStack() as stack:
        flushing = stack.enter_context(with_ncu.start(steps, folder / "flushing.csv"))
        plain = stack.enter_context(with_ncu.start(steps, folder / "plain.csv", "--cache-control", "none"))
        pools = with_forge.start_pools(steps, folder, stack)
        # CUPTI stays attached to a process that has used it, and would slow the launches of this one's timers.
        # nvbench takes over the process in which it runs.
        spawn = multiprocessing.get_context("spawn")
        for_cupti, for_nvbench = (stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(2))
        # Imported only now, so that the other processes start meanwhile.
        from . import callables, with_peers

        # No task is from this file, because a spawned process does not import a package's `__main__`.
        warming = [for_cupti.submit(with_peers.warm, []), for_nvbench.submit(with_peers.warm, steps)]
        with_peers.warm(steps)
        for future in warming:
            future.result()
        for pool in pools.values():
            pool.attach()
        run, names = Run(pool.hardware), [step.name for step in steps]
        yield "started", run
        sums = with_ncu.kernel_sums(steps, flushing, folder / "flushing.csv")
        run.ncu_ms = {name: each.ms for name, each in zip(names, sums, strict=False)}
        sums = with_ncu.kernel_sums(steps, plain, folder / "plain.csv")
        run.unflushed = dict(zip(names, sums, strict=False))
        spins_ms = for_cupti.map(callables.spin_ms, SPIN_CYCLES)
        run.spins = [Spin(own_ms, each.ms) for own_ms, each in zip(spins_ms, sums[len(steps) :], strict=True)]
        yield "ncu", run
        planted = {}
        for step in (step for step in steps if step.is_long):
            run.plants[step.name] = for_cupti.submit(callables.size_plant, PLANTED, run.ncu_ms[step.name]).result()
            planted[step.name] = step.planted(run.plants[step.name].cycles, folder)
        yield "plants", run
        if peers:
            run.trials += for_nvbench.submit(with_peers.run_nvbench, steps, trials, planted, folder).result()
            yield "nvbench", run
            for timer in with_peers.TIMERS:
                run.trials += with_peers.run_timer(timer, steps, trials, planted, _best_of_peers(run, steps))
                yield timer, run
        for step in steps:
            run.trials += _with_forge(pools[step.op], step, trials, planted.get(step.name))
            yield f"forge on {step.name}", run


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.side_by_side", description=__doc__)
    parser.add_argument("record", type=Path, help="the JSON file that keeps every trial")
    parser.add_argument("--trials", type=int, default=20, help="of each step against itself (default: 20)")
    parser.add_argument("--step", choices=[step.name for step in STEPS], help="time this one alone (default: all)")
    parser.add_argument("--no-peers", action="store_true", help="time with forge and ncu alone")
    parser.add_argument("--show", action="store_true", help="print the record's tables, and measure nothing")
    parser.add_argument("--plot", type=Path, help="draw the errors into this picture")
    flags, start = parser.parse_args(), time.monotonic()
    if not flags.show:
        with tempfile.TemporaryDirectory() as folder:
            steps = [step for step in STEPS if flags.step in (None, step.name)]
            for part, run in _measure(steps, flags.trials, Path(folder), peers=not flags.no_peers):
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
