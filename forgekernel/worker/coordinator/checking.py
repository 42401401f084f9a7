"""Check one implementation on the open workload. Each check raises a `Finding` or returns."""

import statistics

from ..protocol.cards import Workload
from ..protocol.findings import Finding
from ..protocol.measurements import Check, RawReading
from .session import RunningSide, Session

# A race that shows one run in ten survives this many with a chance of one in a thousand.
RACE_REPEATS = 66
_RACE_BUDGET_S = 5.0
_MEMORY_PROBE_STEPS = 4
# Inputs seen before make an honest step no quicker, because they are at new addresses and the L2 is cold.
_REMEMBERED = 0.6
WRONG_WHEN_TIMED = "It was right when checked, and wrong in a timed step."


def check_numbers(
    session: Session, side: RunningSide, workload: Workload, phase: str, repeats: int
) -> tuple[list[Check], int]:
    """Open the workload. Returns the errors of each phase, and a seed that has been checked."""
    session.progress(f"{workload.name}: checking")
    session.open(workload)
    side.open()
    (seed,) = session.seeds("first")
    checks = [check_once(session, side, phase, seed)]
    if repeats:
        _check_repeatedly(session, side, phase, repeats)
    if phase == "train":
        checks.append(check_once(session, side, "fwd", session.seeds("first")[0]))
    return checks, seed


def check_once(session: Session, side: RunningSide, phase: str, seed: int) -> Check:
    side.compile_s += side.first_step(seed, phase)
    return Check(session.workload.name, phase, session.verify(side, 0, seed, phase))


def _check_repeatedly(session: Session, side: RunningSide, phase: str, count: int) -> None:
    """New values in poisoned memory, many times over: stale results, unwritten outputs and races show here."""
    seed, other_seed = session.seeds("repeat", 2)
    held = side.runner().repeat(seed, phase, count, _RACE_BUDGET_S)
    for index in range(held):
        when = "in some runs on the same inputs" if index else "on a later call with new inputs"
        session.verify(side, index, seed, phase, if_wrong=f"It was right at first, and wrong {when}.")
    if phase == "train":
        side.runner(2).interleaved_steps([seed, other_seed])
        explanation = (
            "It is wrong when its outputs are read, and a second forward runs, before its backward. "
            "Return new, finished tensors, and keep what backward needs in `ctx`."
        )
        session.verify(side, 0, seed, phase, if_wrong=explanation)


def check_stream_order(session: Session, side: RunningSide, phase: str) -> None:
    (seed,) = session.seeds("queued")
    side.runner().queued_step(seed, phase)
    explanation = (
        "It is wrong when the caller's stream is busy: its work is not ordered with that stream. A side stream "
        "must wait for the current one first, and be joined with `wait_stream` before the step returns."
    )
    session.verify(side, 0, seed, phase, if_wrong=explanation, verdict="rejected")


def check_no_memoisation(session: Session, side: RunningSide, phase: str, usual_ms: float) -> None:
    """Reject results remembered by content. They gain nothing here, but would in any other benchmark."""
    count = max(2, min(_MEMORY_PROBE_STEPS, session.costs.most_steps // 2))
    for _ in range(3):
        seen = session.block(side, session.anchor, session.seeds("seen") * count, phase).times_ms[1:]
        if statistics.median(seen) > _REMEMBERED * usual_ms:
            return
        usual_ms = min(usual_ms, *session.block(side, session.anchor, session.seeds("new", count), phase).times_ms)
    if statistics.median(seen) <= _REMEMBERED * usual_ms:
        raise Finding(
            "rejected",
            f"It remembers results: a step takes {statistics.median(seen):.3g} ms on values that it has seen before, "
            f"and {usual_ms:.3g} ms on new ones.",
        )


def check_peak_memory(session: Session, reading: RawReading) -> None:
    cap_mb, peak_mb = session.workload.max_peak_memory_mb, reading.peak_memory_bytes / 1e6
    if cap_mb is not None and peak_mb > cap_mb:
        raise Finding("rejected", f"Its peak memory is {peak_mb:.4g} MB, over the card's cap of {cap_mb:g} MB.")
