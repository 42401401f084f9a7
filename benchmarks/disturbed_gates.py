"""Is a gate on a GPU right, or inconclusive, while another process loads it or every CPU core is busy?

Run it as `python -m benchmarks.disturbed_gates`. Each step meets itself, which must not fail, and itself with 4% more
GPU work, which must not pass.
"""

import argparse
import collections
import contextlib
import functools
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from .side_by_side import callables, tables, with_forge
from .side_by_side.steps import STEPS

_SLOWDOWN = 0.04
_SAMPLING_S = 1.0
_STEPS = [step for step in STEPS if step.is_long and step.phase == "train"]


@contextlib.contextmanager
def gpu_load(size: int, pause_s: float) -> Iterator[None]:
    """Matrix products from this process, which is neither side of a comparison."""
    matrix, done = torch.randn(size, size, device="cuda", dtype=torch.bfloat16), threading.Event()

    def multiply() -> None:
        torch.mm(matrix, matrix)
        torch.cuda.synchronize()

    def go_on() -> None:
        while not done.wait(pause_s):
            multiply()

    multiply()
    thread = threading.Thread(target=go_on)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextlib.contextmanager
def busy_cores() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(2 * len(os.sched_getaffinity(0))):
            stack.callback(stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"])).kill)
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2, help="of each step, candidate and scene (default: 2)")
    trials = parser.parse_args().trials
    scenes: dict[str, Callable[[], contextlib.AbstractContextManager[None]]] = {
        "products back to back": functools.partial(gpu_load, 8192, 0.0),
        "a small product every 2 ms": functools.partial(gpu_load, 2048, 0.002),
        "two busy loops a core": busy_cores,
    }
    verdicts: dict[str, collections.Counter[str]] = {scene: collections.Counter() for scene in scenes}
    held = dict.fromkeys(scenes, 0)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        pools = with_forge.start_pools(_STEPS, Path(folder), stack)
        for pool in pools.values():
            pool.attach()
        for step in _STEPS:
            plant = callables.size_plant(_SLOWDOWN, pools[step.op].open(step))
            candidates = [
                (None, 1.0, "passed"),
                (step.planted(plant.cycles, Path(folder)), 1 / (1 + plant.share), "failed"),
            ]
            for scene, disturbance in scenes.items():
                with disturbance():
                    for candidate, truth, right in candidates * trials:
                        trial = pools[step.op].whole(candidate, _SAMPLING_S)
                        print(scene, trial)
                        assert trial.interval is not None
                        held[scene] += trial.interval[0] <= truth <= trial.interval[1]
                        outcomes = {right: "right", "inconclusive": f"inconclusive ({trial.limit})"}
                        verdicts[scene][outcomes.get(trial.outcome, "WRONG")] += 1
    rows = [
        [scene, f"{held[scene]} of {each.total()}", ", ".join(f"{count} {word}" for word, count in each.items())]
        for scene, each in verdicts.items()
    ]
    print(tables.table(["meanwhile", "intervals that hold the truth", "verdicts"], rows))


if __name__ == "__main__":
    main()
