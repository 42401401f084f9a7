"""The paired comparison: the two sides take turns until the interval settles the question."""

import functools
import time

from ..protocol.findings import Json
from ..stats.stopping import Comparison
from ..windows import HOST_BOUND
from .audit import Auditor
from .session import Session, Side
from .turns import take_turns

# A GPU that idles for this share of a pipelined step is waiting for the host, whatever the enqueue time says.
_IDLE = 0.25


def compare_steps(session: Session, candidate: Side, reference: Side | Json, windows: Json, *, audit: bool) -> Json:
    """Compare in the anchor's window, and as whole steps too if the candidate's `windows` say the host is the limit."""
    request = session.request
    if isinstance(reference, Side):
        reference.open()
        reference.first_step(session.seeds("warm")[0], request["phase"])
    candidate.call("release")
    compare = functools.partial(compare_in, session, candidate, reference, windows["call"], audit)
    anchor, whole_step, sustained = compare(session.anchor, request["min_speedup"]), None, None
    may_pass = anchor["interval"].high >= request["min_speedup"] or request["sustained_sampling"]
    if session.on_gpu and may_pass and _host_is_the_limit(windows):
        whole_step = compare("pipelined", request["min_pipelined_speedup"], anchor["delay_ms"])
    if request["sustained_sampling"]:
        sustained = compare("sustained", request["min_speedup"], anchor["delay_ms"])
    return {"anchor": anchor, "pipelined": whole_step, "sustained": sustained}


def _host_is_the_limit(windows: Json) -> bool:
    return bool(
        windows["host"] >= HOST_BOUND * windows["pipelined"] or windows["busy"] < (1 - _IDLE) * windows["pipelined"]
    )


def compare_in(
    session: Session,
    candidate: Side,
    reference: Side | Json,
    step_ms: float,
    audit: bool,
    window: str,
    threshold: float,
    delay_ms: float = 0.0,
) -> Json:
    """Reference time over candidate time. The reference is a live side, or the archive's windows and spreads.

    `delay_ms` is what an earlier comparison saw of another process on the GPU.
    """
    sustained = window == "sustained"
    sampling = session.request["sustained_sampling" if sustained else "sampling"]
    spread = 0.0 if isinstance(reference, Side) else reference["spreads"][window]
    comparison = Comparison(window, threshold, sampling["looks"], sampling["budget_s"], spread)
    auditor = Auditor(session, candidate, window, session.request["phase"])
    turns = take_turns(session, {"candidate": candidate, "reference": reference}, window, step_ms)
    blocks, estimate = [], None
    while estimate is None:
        turn = next(turns)
        blocks.append(turn.blocks)
        pair = turn.pair._replace(delay_ms=max(delay_ms, turn.pair.delay_ms))
        near_deadline = session.limits.deadline - time.monotonic() < 5 + 3 * turn.seconds
        estimate = comparison.add(pair, turn.seconds, last=near_deadline)
        if audit:
            auditor.consider(turn.seeds, turn.blocks["candidate"]["times_ms"], surely=estimate is not None)
    if estimate.delay_ms:
        session.foreign_processes = max(1, session.foreign_processes)
    found = estimate._asdict() | {"window": window, "pairs": len(blocks), "sampling_s": comparison.spent_s}
    if not sustained:
        return found | {"clocks": session.monitor.drain()}
    loads = {name: sustained.summary([each[name] for each in blocks]) for name in blocks[0]}
    return found | {"window": "busy", "clocks": loads["candidate"]["clocks"], "sides": loads}
