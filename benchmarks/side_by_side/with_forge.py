"""forge's trials: the gate's own comparison, between warm processes that are drawn from a pool.

The oracle checks each step once. The checks that a gate makes between its blocks are left out.
"""

import contextlib
import random
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from forgekernel import Options, verdict
from forgekernel.cards import GateTable, Implementation
from forgekernel.worker.coordinator.pairing import compare_steps, pair_of
from forgekernel.worker.coordinator.reading import take_reading
from forgekernel.worker.coordinator.session import RunningSide, Session
from forgekernel.worker.coordinator.turns import take_turns
from forgekernel.worker.protocol.cards import Side
from forgekernel.worker.protocol.gate import Sampling
from forgekernel.worker.protocol.measurements import PairedTiming
from forgekernel.worker.protocol.requests import CardRequest
from forgekernel.worker.stats.stopping import Comparison, Estimate
from forgekernel.workflows.common.context import Context, new_seed

from .records import Trial
from .steps import SAMPLING_S, STRICT, WORKSPACE, Step

_PROCESSES = 4
_LIMIT_S = 3600.0
# No look is ever sure with so large a t, which leaves the clock to end a trial.
_BY_THE_CLOCK = Sampling([(6, 1e3), (1000, 1e3)], SAMPLING_S)
_dice = random.Random(0)


class Pool:
    """The processes of one operator. They start in the background."""

    def __init__(self, step: Step, folder: Path) -> None:
        context = Context(step.op, Options(workspace=WORKSPACE))
        request = CardRequest[None](**context.card_fields([step.workload], new_seed()), timeout_s=_LIMIT_S)
        self.hardware, self._thresholds = request.hardware, verdict.thresholds(GateTable().min_speedup, request.device)
        self.session = Session(request, Path(tempfile.mkdtemp(dir=folder)))
        self._sides = [RunningSide(self.session, Side("itself", step.reference)) for _ in range(_PROCESSES)]

    def attach(self) -> None:
        for side in self._sides:
            side.attach()

    def open(self, step: Step) -> float:
        """Returns the step's `busy` time in ms."""
        self._step, session = step, self.session
        session.open(step.workload)
        for side in self._sides:
            side.warm_up(step.phase)
            side.runner().release()
        self._windows = take_reading(session, side, step.phase, distrust=False).windows
        side.runner().release()
        session.checker.release()
        return self._windows.anchor_ms

    @contextlib.contextmanager
    def _two_sides(self, planted: Implementation | None) -> Iterator[list[RunningSide]]:
        candidate, _ = sides = _dice.sample(self._sides, 2)
        if planted:
            candidate.runner().load(Side("planted", planted), None, None)
            candidate.first_step(self.session.seeds("warm")[0], self._step.phase)
        yield sides
        if planted:
            candidate.runner().load(Side("itself", self._step.reference), None, None)
        for side in sides:
            side.runner().release()
            side.runner().move_buffers()
        self.session.monitor.drain()

    def sample(self, kinds: Sequence[str], planted: Implementation | None = None) -> list[Trial]:
        """A trial of each kind from the same pairs. Each sees them until its own rule stops."""
        session, trials, waiting = self.session, [], {}
        thresholds = {kind: STRICT if kind in ("strict", "planted") else self._thresholds.min_speedup for kind in kinds}
        for kind, threshold in thresholds.items():
            sampling = _BY_THE_CLOCK if kind == "timed" else self._thresholds.sampling
            waiting[kind] = Comparison(session.anchor, threshold, sampling.looks, sampling.budget_s)
        with self._two_sides(planted) as sides:
            turns = take_turns(session, sides, session.anchor, self._step.phase, self._windows.call)
            while waiting:
                turn = next(turns)
                for kind, comparison in list(waiting.items()):
                    if estimate := comparison.add(pair_of(turn), turn.seconds):
                        trials.append(self._record(kind, estimate, waiting.pop(kind).spent_s, thresholds[kind]))
        return trials

    def whole(self, planted: Implementation | None = None, budget_s: float | None = None) -> Trial:
        budget_s = budget_s or self._thresholds.sampling.budget_s
        thresholds = replace(self._thresholds, sampling=replace(self._thresholds.sampling, budget_s=budget_s))
        with self._two_sides(planted) as (candidate, target):
            found = compare_steps(
                self.session, candidate, target, self._windows, self._step.phase, thresholds, audit=False
            )
        return self._record("whole", found.anchor, found.anchor.sampling_s, thresholds.min_speedup, found.pipelined)

    def _record(
        self,
        kind: str,
        anchor: Estimate | PairedTiming,
        sampling_s: float,
        threshold: float,
        whole_step: PairedTiming | None = None,
    ) -> Trial:
        interval = anchor.interval
        result = verdict.judge_speed(self._step.name, "itself", interval, threshold)
        if whole_step:
            result = verdict.with_whole_step(result, whole_step.interval, self._thresholds.min_pipelined_speedup)
        outcome = "passed" if result.passed else "inconclusive" if result.verdict == "inconclusive" else "failed"
        return Trial(
            *("forge", self._step.name, kind, anchor.reference_ms, interval.estimate, sampling_s, outcome),
            interval=None if kind == "timed" else (interval.low, interval.high),
            limit=(whole_step if whole_step and interval.settles(threshold) else anchor).limit,
            pipelined_s=whole_step.sampling_s if whole_step else 0.0,
        )


def start_pools(steps: Sequence[Step], folder: Path, stack: contextlib.ExitStack) -> dict[str, Pool]:
    pools = {op: Pool(step, folder) for op, step in {step.op: step for step in steps}.items()}
    for pool in pools.values():
        stack.enter_context(pool.session)
    return pools
