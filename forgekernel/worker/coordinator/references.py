"""The job behind one run of `baseline`: check each reference against the oracle, then read its windows."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ..protocol.findings import Finding, Json, Lost, job_failure
from . import checking, sustained
from .reading import add_graph_window, take_reading
from .session import Session, Side


class _WrongReference(Exception):
    def __init__(self, details: Json) -> None:
        self.details = details


def measure(request: Json, folder: Path) -> Json:
    result: Json = {"readings": [], "sustained": {}, "unavailable": [], "wrong": None}
    with Session(request, folder) as session:
        result["foreign_processes"] = session.foreign_processes
        sides = {name: Side(session, implementation) for name, implementation in request["references"].items()}
        try:
            for name, side in list(sides.items()):
                try:
                    with _blame(name, None):
                        side.attach()
                except Finding as finding:
                    result["unavailable"].append({"reference": name, "workload": None, "reason": str(finding)})
                    sides.pop(name).peer.kill()
            # An autotuner keeps its first choice for all shapes with the same key, so the timed ones come first.
            for workload in (*request["workloads"], *request["checks"]) if sides else ():
                _measure_workload(session, sides, workload, result)
        except _WrongReference as wrong:
            result["wrong"] = wrong.details
    return result


@contextlib.contextmanager
def _blame(reference: str, workload: str | None) -> Iterator[None]:
    """A wrong reference ends the baseline and a lost one ends the run. One that raises is merely unavailable."""
    try:
        yield
    except Lost as lost:
        raise job_failure(f"The reference {reference}", lost) from None
    except Finding as finding:
        if finding.verdict == "error":
            raise
        raise _WrongReference({"reference": reference, "workload": workload, "finding": finding.to_json()}) from None


def _measure_workload(session: Session, sides: dict[str, Side], workload: Json, result: Json) -> None:
    session.open(workload)
    phases, timed = session.request["phases"], workload in session.request["workloads"]
    able = dict(sides)

    @contextlib.contextmanager
    def turn(name: str, activity: str) -> Iterator[None]:
        session.progress(f"{workload['name']}: {activity} {name}")
        try:
            with _blame(name, workload["name"]):
                yield
                sides[name].call("release")
        except Finding as finding:
            result["unavailable"].append({"reference": name, "workload": workload["name"], "reason": str(finding)})
            del able[name]
            # A CUDA fault leaves the process unable to run any other workload.
            with _blame(name, workload["name"]):
                sides[name].restart()

    # All references get the same seed in turn, so the oracle is worked out once.
    for phase in phases:
        (seed,) = session.seeds("first")
        for name, side in list(able.items()):
            with turn(name, "checking"):
                if phase == phases[0]:
                    side.open()
                checking.check_once(session, side, phase, seed)
    for name, side in list(able.items()) if timed else ():
        with turn(name, "timing"):
            readings = [take_reading(session, side, phase, distrust=False) for phase in phases]
            for reading in readings:
                _add_graph_if_proven(session, side, reading)
            result["readings"] += [reading | {"reference": name} for reading in readings]
    # After all the bursts, which a hot card would slow.
    for name, side in list(able.items()) if timed and (phase := session.request.get("sustained_phase")) else ():
        with turn(name, "sustaining"):
            reading = sustained.take_reading(session, side, phase)
            result["sustained"].setdefault(workload["name"], {})[name] = reading


def _add_graph_if_proven(session: Session, side: Side, reading: Json) -> None:
    try:
        add_graph_window(session, side, reading)
    except Finding as finding:
        if finding.verdict != "rejected":
            raise
        reading["missing"]["graph"] = finding.reasons[0]
