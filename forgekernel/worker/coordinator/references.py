"""Check references against the oracle, and then read their windows. One run of `baseline` is such a job."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..protocol.cards import Side, Workload
from ..protocol.findings import Finding, Hung, Lost, TensorError, Verdict, job_failure
from ..protocol.measurements import RawReading
from ..protocol.requests import ApproximateReading, MeasureRequest, MeasureResult, UnavailableReference, WrongReference
from . import checking, sustained
from .reading import take_reading, with_graph_window
from .session import RunningSide, Session


class _Wrong(Exception):
    def __init__(self, details: WrongReference) -> None:
        self.details = details


class _BaselineSession(Session):
    """Lets an approximate reference exceed the limits of error, as long as its results are finite."""

    def verify(
        self,
        side: RunningSide,
        index: int,
        seed: int,
        phase: str,
        *,
        if_wrong: str = "",
        verdict: Verdict = "incorrect",
    ) -> list[TensorError]:
        try:
            return super().verify(side, index, seed, phase, if_wrong=if_wrong, verdict=verdict)
        except Finding as finding:
            errors = finding.record.mismatches
            is_inexact = errors and finding.record.verdict == "incorrect" and None not in (one.error for one in errors)
            if side.side.approximate and is_inexact:
                return errors
            raise


def measure(request: MeasureRequest, folder: Path) -> MeasureResult:
    with _BaselineSession(request, folder) as session:
        sides = [
            RunningSide(
                session,
                Side(
                    name, each, "reference", approximate=name in request.approximate, optional=name in request.optional
                ),
            )
            for name, each in request.references.items()
        ]
        result = measure_references(
            session, sides, request.workloads, request.checks, request.phases, request.sustained_phase
        )
    return replace(result, variables={name: os.environ[name] for name in request.variables if name in os.environ})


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
        # All are imported before any runs, because a busy host can make an autotuner choose a slower configuration.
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
            taking_part = [side for side in imported if workload in workloads or not side.side.approximate]
            turns = _Turns(session, taking_part, result)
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
    """A wrong reference ends the run, and a crash fails it. One that raises is merely unavailable.

    An approximate reference cannot be the target, so any failure of it only makes it unavailable.
    """
    if side.side.approximate:
        yield
        return
    try:
        yield
    except Lost as lost:
        # One that was only slow to compile may be the fastest, so a time limit must not take it out of the baseline.
        if side.side.optional and not isinstance(lost, Hung):
            raise _Wrong(WrongReference(side.side.name, workload, lost.record)) from None
        raise job_failure(f"The reference {side.side.name}", lost) from None
    except Finding as finding:
        if finding.record.verdict == "error":
            raise
        raise _Wrong(WrongReference(side.side.name, workload, finding.record)) from None


def _weight(error: TensorError) -> tuple[bool, float]:
    """The error of a whole tensor comes first, because it is the one that libraries can be compared by."""
    return error.measure == "tensor", error.share


class _Turns:
    """The references take turns on the open workload. One that raises takes no further turn on it."""

    def __init__(self, session: Session, sides: Sequence[RunningSide], result: MeasureResult) -> None:
        self._session, self._able, self._result = session, list(sides), result
        # By reference and phase.
        self._errors: dict[tuple[str, str], list[TensorError]] = {}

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
                    self._errors[side.side.name, phase] = checking.check_once(self._session, side, phase, seed).errors

    def read_windows(self, phases: Sequence[str]) -> None:
        for side in list(self._able):
            with self._turn(side, "timing"):
                readings = [take_reading(self._session, side, phase, distrust=False) for phase in phases]
                readings = [self._with_graph_if_proven(side, each) for each in readings]
                for reading in (replace(each, reference=side.side.name) for each in readings):
                    if side.side.approximate:
                        error = max(self._errors[side.side.name, reading.phase], key=_weight)
                        self._result.approximate.append(ApproximateReading(reading, error))
                    else:
                        self._result.readings.append(reading)

    def _with_graph_if_proven(self, side: RunningSide, reading: RawReading) -> RawReading:
        if side.side.approximate and self._session.on_gpu:
            reason = "The replay of an approximate reference cannot be verified."
            return replace(reading, missing=reading.missing | {"graph": reason})
        try:
            return with_graph_window(self._session, side, reading)
        except Finding as finding:
            if finding.record.verdict != "rejected":
                raise
            return replace(reading, missing=reading.missing | {"graph": finding.record.reasons[0]})

    def read_sustained(self, phase: str) -> None:
        for side in [each for each in self._able if not each.side.approximate]:
            with self._turn(side, "sustaining"):
                reading = sustained.take_reading(self._session, side, phase)
                self._result.sustained.setdefault(self._session.workload.name, {})[side.side.name] = reading
