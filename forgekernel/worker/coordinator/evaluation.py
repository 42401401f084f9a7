"""Check one side and time it against its targets. A side is compared only after it has passed every check."""

import contextlib
import statistics
from collections.abc import Callable, Mapping
from dataclasses import replace

from ..protocol.cards import Workload
from ..protocol.findings import Finding
from ..protocol.gate import ArchivedTimes, GateRequest, SideResult
from ..protocol.measurements import RawReading, Windows
from . import checking
from .pairing import compare_steps
from .reading import steps_per_block, take_reading, with_graph_window
from .references import measure_references
from .sanitizer import Sanitizers
from .scenarios import run_scenarios, start_sanitizers
from .session import RunningSide, Session

# By workload.
TargetsByWorkload = Mapping[str, RunningSide | ArchivedTimes]

_REPEATS_OF_A_CHECK_SHAPE = 3
_QUICK_REPEATS = 2


def measure_reference(session: Session, request: GateRequest, side: RunningSide) -> SideResult:
    """Check a reference and read its windows, as for a baseline. It may be unable to run some of the workloads."""
    measured = measure_references(session, [side], request.workloads, request.checks, [request.phase])
    if measured.wrong:
        return SideResult(finding=measured.wrong.finding, failed_on=measured.wrong.workload)
    missing = {
        workload.name: each.reason
        for workload in request.workloads
        for each in measured.unavailable
        if each.workload in (None, workload.name)
    }
    return SideResult(readings={each.workload: each for each in measured.readings}, missing=missing)


def time_reference(
    session: Session, request: GateRequest, side: RunningSide, targets: TargetsByWorkload, measured: SideResult
) -> SideResult:
    """Compare a reference that `measure_reference` has passed with the targets of the workloads that it can run."""
    evaluation = _Evaluation(session, request, side, targets, measured)
    return evaluation.run(evaluation.compare_only)


def evaluate_candidate(
    session: Session, request: GateRequest, side: RunningSide, targets: TargetsByWorkload
) -> SideResult:
    evaluation = _Evaluation(session, request, side, targets, SideResult())
    if request.quick:
        return evaluation.run(evaluation.check_quickly)
    with contextlib.closing(start_sanitizers(session, request.scenarios, side)) as sanitizers:
        return evaluation.run(lambda: evaluation.check_fully(sanitizers))


class _Evaluation:
    def __init__(
        self, session: Session, request: GateRequest, side: RunningSide, targets: TargetsByWorkload, result: SideResult
    ) -> None:
        self._session, self._request, self._side, self._targets = session, request, side, targets
        self._phase = request.phase
        self._workload: str | None = None
        self._result = result

    def run(self, procedure: Callable[[], None]) -> SideResult:
        """A finding ends the procedure, and takes the place of every comparison."""
        try:
            self._side.attach()
            procedure()
        except Finding as finding:
            self._result = replace(self._result, finding=finding.record, failed_on=self._workload, comparisons={})
        return replace(self._result, source_hash=self._side.source_hash(), binding=self._side.binding)

    def compare_only(self) -> None:
        for workload in self._request.workloads:
            if workload.name in self._result.readings and workload.name in self._targets:
                self._open(workload)
                self._compare(self._result.readings[workload.name].windows)

    def _open(self, workload: Workload) -> None:
        self._workload = workload.name
        self._session.progress(f"{workload.name}: timing")
        self._session.open(workload)
        self._side.warm_up(self._phase)

    def _compare(self, windows: Windows) -> None:
        name, request = self._session.workload.name, self._request
        if (target := self._targets.get(name)) and request.thresholds:
            self._session.progress(f"{name}: comparing with its target")
            self._result.comparisons[name] = compare_steps(
                self._session, self._side, target, windows, self._phase, request.thresholds, audit=not request.quick
            )

    def _check_numbers(self, timed_repeats: int, other_repeats: int) -> dict[str, int]:
        """Check every shape. Returns a seed that has been checked for each."""
        seeds = {}
        for workload in (*self._request.workloads, *self._request.checks):
            self._workload = workload.name
            repeats = timed_repeats if workload in self._request.workloads else other_repeats
            checks, seeds[workload.name] = checking.check_numbers(
                self._session, self._side, workload, self._phase, repeats
            )
            self._result.checks.extend(checks)
        return seeds

    def check_fully(self, sanitizers: Sanitizers) -> None:
        session, side = self._session, self._side
        self._check_numbers(checking.RACE_REPEATS, _REPEATS_OF_A_CHECK_SHAPE)
        for workload in self._request.workloads:
            self._open(workload)
            reading = self._check_timing()
            self._compare(reading.windows)
            self._result.readings[workload.name] = with_graph_window(session, side, reading)
        # Scenarios come after the timing, which the code that they make a kernel compile could otherwise disturb.
        self._check_scenarios(sanitizers)
        if any(each.python for each in self._request.sides):
            self._result.versions.update(side.runner().versions())
        session.progress("finishing")
        if self._request.stages > 1:
            session.keep_on_standby(1)  # The next side's process starts while this one ends.
        side.peer.finish()

    def _release_targets(self) -> None:
        for target in self._targets.values():
            if isinstance(target, RunningSide):
                target.runner().release()

    def _check_scenarios(self, sanitizers: Sanitizers) -> None:
        self._workload = None
        if self._request.scenarios is None:
            return
        self._release_targets()
        reports = run_scenarios(self._session, self._request, self._request.scenarios, self._side, sanitizers)
        self._result.scenarios.extend(reports)
        if wrong := [each for each in reports if each.outcome == "wrong"]:
            self._workload = wrong[0].workload
            others = [f"It is also wrong in: {', '.join(each.name for each in wrong[1:])}."] if wrong[1:] else []
            raise Finding("incorrect", f"It is wrong in the scenario {wrong[0].name}. {wrong[0].sentence}", *others)

    def _check_timing(self) -> RawReading:
        session, side, phase = self._session, self._side, self._phase
        if session.on_gpu:
            checking.check_stream_order(session, side, phase)
        reading = take_reading(session, side, phase, distrust=True)
        checking.check_peak_memory(session, reading)
        checking.check_no_memoisation(session, side, phase, reading.windows.anchor_ms)
        return reading

    def check_quickly(self) -> None:
        """Check the numbers and compare, which `watch` shows at once. The other rules wait for its confirmation."""
        checked_seeds = self._check_numbers(_QUICK_REPEATS, 0)
        for workload in self._request.workloads:
            self._open(workload)
            self._compare(self._rough_windows(checked_seeds[workload.name]))

    def _rough_windows(self, checked_seed: int) -> Windows:
        """Time one block of each window, which is enough to size the blocks and to see if the host is the limit."""
        session, side, phase = self._session, self._side, self._phase
        step_ms = min(session.block(side, "call", session.seeds("pilot", 2), phase).times_ms)
        seeds = [*session.seeds("spot", steps_per_block(session, session.anchor, step_ms) - 1), checked_seed]
        times_ms = session.block(side, session.anchor, seeds, phase).times_ms
        session.verify(side, len(seeds) - 1, checked_seed, phase, if_wrong=checking.WRONG_WHEN_TIMED)
        session.check_floor(times_ms[-1], phase)
        if not session.on_gpu:
            return Windows(None, None, None, None, statistics.median(times_ms))
        seeds = session.seeds("pipelined", steps_per_block(session, "pipelined", step_ms))
        block = session.block(side, "pipelined", seeds, phase)
        return Windows(statistics.median(times_ms), None, block.times_ms[0], block.host_ms, step_ms)
