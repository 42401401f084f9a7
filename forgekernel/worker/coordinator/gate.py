"""The job behind `check` and `gate`: every check first, and a comparison only for a candidate that has passed them."""

from collections.abc import Callable
from pathlib import Path

from ..protocol.findings import Finding, Json
from ..runtime.sources import ENCODING, source_hash
from . import checking
from .pairing import compare_steps
from .reading import add_graph_window, take_reading
from .session import Session, Side

# Fills in the result as it goes, and raises a finding.
Procedure = Callable[[Session, Side, dict[str, Side], Json], None]


def try_candidate(request: Json, folder: Path) -> Json:
    with Session(request, folder) as session:
        return carry_out(whole_trial, session, Side(session, request["candidate"]), start_references(session))


def start_references(session: Session) -> dict[str, Side]:
    """Each has a process like the candidate's. In the judge's, the same code ran 2.5% slower on a CPU."""
    live = {each["name"]: each["implementation"] for each in session.request["targets"].values() if not each["frozen"]}
    return {name: Side(session, each, f"The reference {name}") for name, each in live.items()}


def carry_out(procedure: Procedure, session: Session, candidate: Side, references: dict[str, Side]) -> Json:
    result: Json = {"checks": [], "readings": {}, "comparisons": {}, "finding": None, "failed_on": None}
    result["sides"] = {}
    try:
        candidate.attach()
        procedure(session, candidate, references, result)
    except Finding as finding:
        result["finding"], result["comparisons"] = finding.to_json(), {}
    for name, side in (references | {"candidate": candidate}).items():
        sources = {file: text.encode(ENCODING) for file, text in side.sources()[0].items()}
        result["sides"].setdefault(name, {})["source_hash"] = source_hash(sources) if sources else None
    return result | {"foreign_processes": session.foreign_processes}


def whole_trial(session: Session, candidate: Side, references: dict[str, Side], result: Json) -> None:
    request = session.request
    for workload in (*request["workloads"], *request["checks"]):
        result["failed_on"] = workload["name"]
        repeats = checking.RACE_REPEATS if workload in request["workloads"] else 3
        result["checks"] += checking.check_numbers(session, candidate, workload, repeats)[0]
    for workload in request["workloads"]:
        name = result["failed_on"] = workload["name"]
        reading = result["readings"][name] = _check_timing(session, candidate, workload)
        if target := request["targets"].get(name):
            session.progress(f"{name}: comparing with {target['name']}")
            reference = target["frozen"] or references[target["name"]]
            result["comparisons"][name] = compare_steps(session, candidate, reference, reading["windows"], audit=True)
        add_graph_window(session, candidate, reading)
    result["failed_on"] = None
    if any("python" in target["implementation"] for target in request["targets"].values()):
        for name, side in (references | {"candidate": candidate}).items():
            result["sides"][name] = {"versions": side.call("versions")}
    session.progress("finishing")
    candidate.peer.finish()


def _check_timing(session: Session, candidate: Side, workload: Json) -> Json:
    phase = session.request["phase"]
    session.progress(f"{workload['name']}: timing the candidate")
    session.open(workload)
    candidate.open()
    candidate.first_step(session.seeds("warm")[0], phase)
    if session.on_gpu:
        checking.check_stream_order(session, candidate, phase)
    reading = take_reading(session, candidate, phase, distrust=True)
    checking.check_peak_memory(session, reading)
    checking.check_forgetful(session, candidate, phase, reading["windows"][session.anchor])
    return reading
