"""forge's trials: the gate's own comparison, between warm processes that are drawn from a pool.

The oracle checks each step once. The checks that a gate makes between its blocks are left out.
"""

import contextlib
import random
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from forgekernel import Options, verdict
from forgekernel.cards import Implementation
from forgekernel.worker.coordinator.pairing import compare_steps
from forgekernel.worker.coordinator.reading import take_reading
from forgekernel.worker.coordinator.session import Session, Side
from forgekernel.worker.coordinator.turns import take_turns
from forgekernel.worker.stats.intervals import Interval
from forgekernel.worker.stats.stopping import Comparison
from forgekernel.workflows.common.context import Context, new_seed
from forgekernel.workflows.gate.plan import Rival, Terms

from .records import Trial
from .steps import SAMPLING_S, STRICT, WORKSPACE, Step

_PROCESSES = 4
_LIMIT_S = 3600.0
# No look is ever sure with so large a t, which leaves the clock to end a trial.
_BY_THE_CLOCK: dict[str, Any] = {"looks": [(6, 1e3), (1000, 1e3)], "budget_s": SAMPLING_S}
_dice = random.Random(0)


class Pool:
    """The processes of one operator. They start in the background."""

    def __init__(self, step: Step, folder: Path) -> None:
        context = Context(step.op, Options(workspace=WORKSPACE))
        terms = Terms.settle(context, [step.workload_name], None, None, frozen=False, rival=Rival("itself", {}))
        job = context.worker_job("trial", terms.workloads, seed=new_seed(), timeout_s=_LIMIT_S, **terms.request)
        self.session = Session(msgspec.to_builtins(job.request), Path(tempfile.mkdtemp(dir=folder)))
        self._sides = [Side(self.session, msgspec.to_builtins(step.reference)) for _ in range(_PROCESSES)]

    def attach(self) -> None:
        for side in self._sides:
            side.attach()

    def open(self, step: Step) -> float:
        """Returns the step's `busy` time in ms."""
        self._step, session = step, self.session
        session.request["phase"] = step.phase
        session.open(msgspec.to_builtins(step.workload))
        for side in self._sides:
            side.open()
            side.first_step(session.seeds("warm")[0], step.phase)
            side.call("release")
        self._windows = take_reading(session, side, step.phase, distrust=False)["windows"]
        side.call("release")
        session.judge.call("release")
        return float(self._windows[session.anchor])

    @contextlib.contextmanager
    def _two_sides(self, planted: Implementation | None) -> Iterator[list[Side]]:
        candidate, _ = sides = _dice.sample(self._sides, 2)
        if planted:
            candidate.call("load", implementation=msgspec.to_builtins(planted))
            candidate.first_step(self.session.seeds("warm")[0], self._step.phase)
        yield sides
        if planted:
            candidate.call("load", implementation=msgspec.to_builtins(self._step.reference))
        for side in sides:
            side.call("release")
            side.call("move_buffers")
        self.session.monitor.drain()

    def sample(self, kinds: Sequence[str], budget_s: float, planted: Implementation | None = None) -> list[Trial]:
        """A trial of each kind from the same pairs. Each sees them until its own rule stops."""
        session, trials = self.session, []
        thresholds = {
            kind: STRICT if kind in ("strict", "planted") else session.request["min_speedup"] for kind in kinds
        }
        as_a_gate = session.request["sampling"] | {"budget_s": budget_s}
        waiting = {
            kind: Comparison(session.anchor, threshold, **(_BY_THE_CLOCK if kind == "timed" else as_a_gate))
            for kind, threshold in thresholds.items()
        }
        with self._two_sides(planted) as (candidate, reference):
            sides: dict[str, Any] = {"candidate": candidate, "reference": reference}
            turns = take_turns(session, sides, session.anchor, self._windows["call"])
            while waiting:
                turn = next(turns)
                for kind, comparison in list(waiting.items()):
                    if estimate := comparison.add(turn.pair, turn.seconds):
                        found = {"anchor": estimate._asdict() | {"sampling_s": waiting.pop(kind).spent_s}}
                        trials.append(self._record(kind, found, thresholds[kind]))
        return trials

    def whole(self, planted: Implementation | None = None) -> Trial:
        with self._two_sides(planted) as (candidate, reference):
            found = compare_steps(self.session, candidate, reference, self._windows, audit=False)
        return self._record("whole", found, self.session.request["min_speedup"])

    def _record(self, kind: str, found: dict[str, Any], threshold: float) -> Trial:
        anchor, whole_step = found["anchor"], found.get("pipelined")
        interval: Interval = anchor["interval"]
        result = verdict.judge_speed(self._step.name, "itself", interval, threshold)
        if whole_step:
            least = self.session.request["min_pipelined_speedup"]
            result = verdict.with_whole_step(result, whole_step["interval"], least)
        outcome = "passed" if result.passed else "inconclusive" if result.verdict == "inconclusive" else "failed"
        return Trial(
            *("forge", self._step.name, kind, anchor["reference_ms"], interval.estimate, anchor["sampling_s"], outcome),
            interval=None if kind == "timed" else (interval.low, interval.high),
            limit=(whole_step if whole_step and interval.settles(threshold) else anchor)["limit"],
            pipelined_s=whole_step["sampling_s"] if whole_step else 0.0,
        )


def start_pools(steps: Sequence[Step], folder: Path, stack: contextlib.ExitStack) -> dict[str, Pool]:
    pools = {op: Pool(step, folder) for op, step in {step.op: step for step in steps}.items()}
    for pool in pools.values():
        stack.enter_context(pool.session)
    return pools
