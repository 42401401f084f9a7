"""Choose the side that the others are timed against on each workload, and keep its process running."""

from collections.abc import Mapping, Sequence

from ..protocol.cards import Side
from ..protocol.findings import Finding
from ..protocol.gate import GateRequest, SideResult
from .session import RunningSide, Session


def choose_targets(request: GateRequest, results: Mapping[int, SideResult]) -> dict[str, int]:
    """For each workload that was given no target: the fastest reference so far, or else the first correct candidate."""
    chosen = {}
    for name in (each.name for each in request.workloads if request.thresholds and each.name not in request.targets):
        times_ms = {
            place: result.readings[name].windows.anchor_ms
            for place, result in results.items()
            if name in result.readings and not result.finding
        }
        references = [place for place in times_ms if request.sides[place].role == "reference"]
        if times_ms:
            chosen[name] = min(references, key=times_ms.__getitem__) if references else min(times_ms)
    return chosen


class Targets:
    """Each target has a runner like a candidate's. In the checker's process the same code ran 2.5% slower on a CPU."""

    def __init__(self, session: Session, sides: Sequence[Side]) -> None:
        self._session, self._sides = session, sides
        self._running: dict[int, RunningSide] = {}

    def running(self, place: int) -> RunningSide:
        """Start the side if it has not started. It imports in the background."""
        if place not in self._running:
            self._running[place] = RunningSide(self._session, self._sides[place], trusted=True)
        return self._running[place]

    def release(self) -> None:
        """Give the targets' free memory back, so that every side finds as much of it as the first did."""
        for target in self._running.values():
            target.peer.calls().release()

    def failures(self) -> dict[int, Finding]:
        return {place: each.peer.failure for place, each in self._running.items() if each.peer.failure}

    def describe(self, place: int, *, with_versions: bool) -> SideResult:
        if (target := self._running.get(place)) is None:
            return SideResult()
        versions = target.runner().versions() if with_versions else {}
        return SideResult(source_hash=target.source_hash(), versions=versions)
