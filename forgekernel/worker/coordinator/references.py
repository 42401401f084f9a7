"""Check references against the oracle, and then read their windows. One run of `baseline` is such a job."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..protocol.cards import Side, Workload
from ..protocol.findings import Finding, Lost, job_failure
from ..protocol.measurements import RawReading
from ..protocol.requests import MeasureRequest, MeasureResult, UnavailableReference, WrongReference
from . import checking, sustained
from .reading import take_reading, with_graph_window
from .session import RunningSide, Session


class _Wrong(Exception):
    def __init__(self, details: WrongReference) -> None:
        self.details = details


def measure(request: MeasureRequest, folder: Path) -> MeasureResult:
    with Session(request, folder) as session:
        sides = [RunningSide(session, Side(name, each, "reference")) for name, each in request.references.items()]
        return measure_references(
            session, sides, request.workloads, request.checks, request.phases, request.sustained_phase
        )


def measure_references(
    session: Session,
    sides: Sequence[RunningSide],
    workloads: Sequence[Workload],
    checks: Sequence[Workload],
    phases: Sequence[str],
    sustained_phase: str | None = None,
) -> MeasureResult:
    result = MeasureResult(readings=[], unavailable=[], wrong=None, foreign_processes=session.foreign_processes)
    imported = []
    try:
        for side in sides:
            try:
                with _blame(side, None):
                    side.attach()
                imported.append(side)
            except Finding as finding:
                result.unavailable.append(UnavailableReference(side.side.name, None, str(finding)))
                side.peer.kill()
        # An autotuner keeps its first choice for all shapes with the same key, so the timed ones come first.
        for workload in (*workloads, *checks) if imported else ():
            session.open(workload)
            turns = _Turns(session, imported, result)
            turns.check(phases)
            if workload in workloads:
                turns.read_windows(phases)
            # After all the bursts, which a hot GPU would slow.
            if workload in workloads and sustained_phase:
                turns.read_sustained(sustained_phase)
    except _Wrong as wrong:
        return replace(result, wrong=wrong.details)
    return result


@contextlib.contextmanager
def _blame(side: RunningSide, workload: str | None) -> Iterator[None]:
    """A wrong reference ends the baseline, and a crash ends the run. One that raises is merely unavailable."""
    try:
        yield
    except Lost as lost:
        raise job_failure(f"The reference {side.side.name}", lost) from None
    except Finding as finding:
        if finding.record.verdict == "error":
            raise
        raise _Wrong(WrongReference(side.side.name, workload, finding.record)) from None


class _Turns:
    """The references take turns on the open workload. One that raises takes no further turn on it."""

    def __init__(self, session: Session, sides: Sequence[RunningSide], result: MeasureResult) -> None:
        self._session, self._able, self._result = session, list(sides), result

    @contextlib.contextmanager
    def _turn(self, side: RunningSide, activity: str) -> Iterator[None]:
        workload = self._session.workload.name
        self._session.progress(f"{workload}: {activity} {side.side.name}")
        try:
            with _blame(side, workload):
                yield
                side.runner().release()
        except Finding as finding:
            self._result.unavailable.append(UnavailableReference(side.side.name, workload, str(finding)))
            self._able.remove(side)
            # A CUDA fault leaves the process unable to run any other workload.
            with _blame(side, workload):
                side.restart()

    def check(self, phases: Sequence[str]) -> None:
        """All references get the same seed, so that the oracle is computed once."""
        for phase in phases:
            (seed,) = self._session.seeds("first")
            for side in list(self._able):
                with self._turn(side, "checking"):
                    if phase == phases[0]:
                        side.open()
                    checking.check_once(self._session, side, phase, seed)

    def read_windows(self, phases: Sequence[str]) -> None:
        for side in list(self._able):
            with self._turn(side, "timing"):
                readings = [take_reading(self._session, side, phase, distrust=False) for phase in phases]
                readings = [self._with_graph_if_proven(side, each) for each in readings]
                self._result.readings.extend(replace(each, reference=side.side.name) for each in readings)

    def _with_graph_if_proven(self, side: RunningSide, reading: RawReading) -> RawReading:
        try:
            return with_graph_window(self._session, side, reading)
        except Finding as finding:
            if finding.record.verdict != "rejected":
                raise
            return replace(reading, missing=reading.missing | {"graph": finding.record.reasons[0]})

    def read_sustained(self, phase: str) -> None:
        for side in list(self._able):
            with self._turn(side, "sustaining"):
                reading = sustained.take_reading(self._session, side, phase)
                self._result.sustained.setdefault(self._session.workload.name, {})[side.side.name] = reading
