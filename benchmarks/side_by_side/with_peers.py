"""The other timers. A trial times the step, the step on buffers of its own, and the step with a planted slowdown."""

import json
import random
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.utils.benchmark
from triton.testing import do_bench, do_bench_cudagraph

from forgekernel.cards import Implementation
from forgekernel.worker.hardware.devices import Gpu
from forgekernel.worker.windows import Unmeasurable, graph

from .callables import on_new_buffers
from .records import Trial, worst_error
from .steps import FEW_TRIALS, SAMPLING_S, STRICT, Step

_SIDE_S = SAMPLING_S / 2
_WARM_UP_MS = 25
# As in nvbench's own PyTorch example. At its default it waits whenever the power cap takes a quarter off the clock.
_NVBENCH_THROTTLE = 0.25
_dice = random.Random(0)


def _do_bench(run: Callable[[], Any]) -> float:
    return float(do_bench(run, warmup=_WARM_UP_MS, rep=1000 * _SIDE_S - _WARM_UP_MS, return_mode="median"))


def _do_bench_cudagraph(run: Callable[[], Any]) -> float:
    """It replays its graph ten times."""
    return float(do_bench_cudagraph(run, rep=100 * _SIDE_S, return_mode="median"))


def _torch_timer(run: Callable[[], Any]) -> float:
    timer = torch.utils.benchmark.Timer("run()", globals={"run": run})
    return 1000 * float(timer.blocked_autorange(min_run_time=_SIDE_S).median)


TIMERS = {"do_bench_cudagraph": _do_bench_cudagraph, "torch.utils.benchmark": _torch_timer, "do_bench": _do_bench}


def warm(steps: Sequence[Step]) -> None:
    for step in steps:
        on_new_buffers(step)
    torch.cuda.empty_cache()


def _syncs(step: Step) -> bool:
    try:
        graph.refuse_host_sync(on_new_buffers(step))
    except Unmeasurable:
        return True
    return False


def _sides(step: Step, number: int, planted: dict[str, Implementation]) -> list[tuple[str, Implementation]]:
    sides = {"reference": step.reference, "itself": step.reference}
    sides |= {"planted": planted[step.name]} if step.is_long and number < FEW_TRIALS else {}
    return _dice.sample(list(sides.items()), len(sides))


def _trials(timer: str, step: Step, measured: dict[str, tuple[float, float]]) -> list[Trial]:
    """`measured` has each side's time in ms, and the seconds that it took to find. These timers give no interval."""
    (reference_ms, reference_s), trials = measured["reference"], []
    for side, kinds in (
        ("itself", ["timed", "strict"] if "planted" in measured else ["timed"]),
        ("planted", ["planted"]),
    ):
        if side in measured:
            ratio, seconds = reference_ms / measured[side][0], reference_s + measured[side][1]
            outcome = "passed" if ratio >= STRICT else "failed"
            trials += [Trial(timer, step.name, kind, reference_ms, ratio, seconds, outcome) for kind in kinds]
    return trials


def run_timer(
    timer: str, steps: Sequence[Step], count: int, planted: dict[str, Implementation], to_beat: Mapping[str, float]
) -> list[Trial]:
    """A worst error can only grow, so a step's trials end early once it is over `to_beat`, the best peer's."""
    gpu, trials = Gpu(), list[Trial]()
    for step in steps:
        for number in range(0 if timer == "do_bench_cudagraph" and _syncs(step) else count):
            timed = [each for each in trials if (each.step, each.kind) == (step.name, "timed")]
            if number >= FEW_TRIALS and worst_error(timed) > to_beat[step.name]:
                break
            gpu.release()
            runs, measured = {side: on_new_buffers(step, each) for side, each in _sides(step, number, planted)}, {}
            for side in runs:
                gpu.settle()
                start = time.monotonic()
                measured[side] = TIMERS[timer](runs[side]), time.monotonic() - start
            del runs
            trials += _trials(timer, step, measured)
    gpu.release()
    return trials


def run_nvbench(steps: Sequence[Step], count: int, planted: dict[str, Implementation], folder: Path) -> list[Trial]:
    """It can run only once in a process."""
    import cuda.bench

    gpu, syncs = Gpu(), {step: _syncs(step) for step in steps}
    plan = [
        (step, number, *side) for step in steps for number in range(count) for side in _sides(step, number, planted)
    ]

    def execute(state: Any, run: Callable[[], Any], sync: bool) -> None:
        gpu.settle()
        state.exec(lambda _: run(), batched=False, sync=sync)

    def measure(state: Any) -> None:
        step, _, _, implementation = plan[state.get_int64("place")]
        state.set_throttle_threshold(_NVBENCH_THROTTLE)
        with torch.cuda.stream(torch.cuda.ExternalStream(state.get_stream().addressof())):
            execute(state, on_new_buffers(step, implementation), syncs[step])
        gpu.release()

    cuda.bench.register(measure).add_int64_axis("place", range(len(plan))).set_timeout(_SIDE_S)
    report = folder / "nvbench.json"
    cuda.bench.run_all_benchmarks(["nvbench", "--devices", "0", "--json", str(report)])
    states = json.loads(report.read_text())["benchmarks"][0]["states"]
    measured: dict[tuple[Step, int], dict[str, tuple[float, float]]] = {}
    for (step, number, side, _), state in zip(plan, states, strict=True):
        assert not state["is_skipped"], state
        found = {each["tag"]: float(each["data"][0]["value"]) for each in state["summaries"]}
        times = 1000 * found["nv/cold/time/gpu/median"], found["nv/cold/walltime"]
        measured.setdefault((step, number), {})[side] = times
    return [trial for (step, _), each in measured.items() for trial in _trials("nvbench", step, each)]
