"""Run a `GateRequest`: take its sides one at a time, and time each in turns with the targets.

Only the side in hand and the targets are alive at once, so the memory needed does not grow with the number of sides.
"""

import time
from dataclasses import replace
from pathlib import Path

from ..protocol.findings import Finding, JobFailure
from ..protocol.gate import GateRequest, GateResult, SideResult
from . import evaluation
from .session import RunningSide, Session
from .targets import Targets, choose_targets


def run(request: GateRequest, folder: Path) -> GateResult:
    gate = Gate(request)
    while True:
        with Session(request, folder) as session:
            targets = Targets(session, request.sides)
            try:
                return gate.run(session, targets)
            except JobFailure as failure:
                if failure.of_card or request.stages == 1:
                    raise
                # One side must not cost the others their results, so they go on in new processes.
                gate.record_failure(failure, targets, out_of_time=time.monotonic() > session.limits.deadline)


class Gate:
    def __init__(self, request: GateRequest) -> None:
        self._request = request
        # By place in the list of sides.
        self._results: dict[int, SideResult] = {}
        self._place = 0
        # The side in hand, or the last one.
        self.current: RunningSide | None = None

    def run(self, session: Session, targets: Targets) -> GateResult:
        request = self._request
        while (place := self._next_side()) is not None:
            self._place, side, is_alone = place, request.sides[place], request.stages == 1
            session.begin(request.seed, subject="" if is_alone else side.name, keep_answers=request.quick)
            self.current = RunningSide(session, side)
            try:
                self._record(place, self._evaluate(session, self.current, targets))
            finally:
                self.current.peer.kill()
            if not is_alone:
                targets.release()
        with_versions = any(each.versions for each in self._results.values())
        results = [
            self._results.get(place) or targets.describe(place, with_versions=with_versions)
            for place in range(len(request.sides))
        ]
        return GateResult(results, session.foreign_processes, choose_targets(request, self._results))

    def _next_side(self) -> int | None:
        """Every reference is measured before any side is compared, because the fastest of them is the target."""
        sides, results = self._request.sides, self._results
        references = [place for place, side in enumerate(sides) if side.role == "reference"]
        waiting = [place for place in references if place not in results]
        waiting += [place for place in references if place in results and self._lacks_a_comparison(place)]
        waiting += [place for place, side in enumerate(sides) if side.role == "candidate" and place not in results]
        return next(iter(waiting), None)

    def _lacks_a_comparison(self, place: int) -> bool:
        result, chosen = self._results[place], choose_targets(self._request, self._results)
        return not result.finding and any(
            name not in result.comparisons and chosen.get(name) != place for name in result.readings
        )

    def _evaluate(self, session: Session, side: RunningSide, targets: Targets) -> SideResult:
        request, earlier = self._request, self._results.get(self._place)
        if side.side.role == "reference" and earlier is None:
            return evaluation.measure_reference(session, request, side)
        chosen = {name: each for name, each in choose_targets(request, self._results).items() if each != self._place}
        against = {name: targets.running(place) for name, place in chosen.items()}
        fixed = {name: each.frozen or targets.running(each.side) for name, each in request.targets.items()}
        if earlier:
            return evaluation.time_reference(session, request, side, against | fixed, earlier)
        return evaluation.evaluate_candidate(session, request, side, against | fixed)

    def _record(self, place: int, result: SideResult) -> None:
        if result.finding and place in choose_targets(self._request, self._results).values():
            # The others were timed against it, so they start again with another target.
            self._results = {each: kept for each, kept in self._results.items() if kept.finding}
        self._results[place] = result

    def record_failure(self, failure: JobFailure, targets: Targets, *, out_of_time: bool) -> None:
        """Blame a target that failed, unless the side in hand used up the memory or the time. Else blame that side."""
        for place, finding in targets.failures().items():
            if self._request.sides[place].role == "target":
                raise failure
            if not (finding.record.out_of_memory or out_of_time):
                self._record(place, replace(self._results[place], finding=finding.record, comparisons={}))
                return
        reason, _, traceback = str(failure).partition("\n")
        finding = Finding("error", f"It could not be measured. {reason}", traceback=traceback)
        self._record(self._place, SideResult(finding=finding.record))
