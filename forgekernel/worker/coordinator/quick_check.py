"""The part of a trial that a watch shows at once: the numbers on every shape, and the comparison.

Its seeds are the same for every save, so the judge keeps their answers. The other rules wait for the whole trial.
"""

import statistics

from ..protocol.findings import Json
from . import checking
from .pairing import compare_steps
from .reading import steps_per_block
from .session import Session, Side

_REPEATS = 2


def look(session: Session, candidate: Side, references: dict[str, Side], result: Json) -> None:
    request, phase = session.request, session.request["phase"]
    known_seeds = {}
    for workload in (*request["workloads"], *request["checks"]):
        name = result["failed_on"] = workload["name"]
        timed = workload in request["workloads"]
        checks, known_seeds[name] = checking.check_numbers(session, candidate, workload, _REPEATS if timed else 0)
        result["checks"] += checks
    for workload in request["workloads"]:
        name = result["failed_on"] = workload["name"]
        target = request["targets"][name]
        session.progress(f"{name}: comparing with {target['name']}")
        session.open(workload)
        candidate.open()
        candidate.first_step(session.seeds("warm")[0], phase)
        windows = _rough_windows(session, candidate, known_seeds[name])
        result["comparisons"][name] = compare_steps(
            session, candidate, references[target["name"]], windows, audit=False
        )
    result["failed_on"] = None


def _rough_windows(session: Session, side: Side, known_seed: int) -> Json:
    """One block of each window: enough to size the blocks and to see if the host is the limit."""
    phase = session.request["phase"]
    step_ms = min(session.block(side, "call", session.seeds("pilot", 2), phase)["times_ms"])
    seeds = [*session.seeds("spot", steps_per_block(session, session.anchor, step_ms) - 1), known_seed]
    times_ms = session.block(side, session.anchor, seeds, phase)["times_ms"]
    session.verify(side, len(seeds) - 1, known_seed, phase, if_wrong=checking.WRONG_WHEN_TIMED)
    session.check_floor(times_ms[-1], phase)
    windows = {"call": step_ms, session.anchor: statistics.median(times_ms)}
    if session.on_gpu:
        seeds = session.seeds("pipelined", steps_per_block(session, "pipelined", step_ms))
        block = session.block(side, "pipelined", seeds, phase)
        windows |= {"pipelined": block["times_ms"][0], "host": block["host_ms"]}
    return windows
