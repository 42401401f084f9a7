"""The paired comparison: short blocks of the two sides in random order, until the interval settles the question."""

import functools
import random
import statistics
import time

from ..findings import Json
from ..stopping import PAIRS_PER_PLACEMENT, Comparison, Pair
from ..windows import HOST_BOUND
from . import endurance
from .audit import Auditor
from .cores import on_one_core
from .reading import BlockSize, steps_per_block
from .session import Session, Side

# A GPU that idles for this share of a pipelined step is waiting for the host, whatever the enqueue time says.
_IDLE = 0.25
# What starting a block costs falls on both sides of a pair, so it can be shorter than a reading's.
_SHORT_BLOCKS = {"busy": BlockSize(2.0, 2, 4), "pipelined": BlockSize(10.0, 4, 32)}
_dice = random.SystemRandom()


def compare_steps(session: Session, candidate: Side, reference: Side | Json, windows: Json, *, audit: bool) -> Json:
    """Compare in the anchor's window, and as whole steps too if the candidate's `windows` say the host is the limit."""
    request = session.request
    if isinstance(reference, Side):
        reference.open()
        reference.first_step(session.seeds("warm")[0], request["phase"])
        candidate.call("release")
    compare = functools.partial(compare_in, session, candidate, reference, windows["call"], audit)
    anchor, whole_step, sustained = compare(session.anchor, request["min_speedup"]), None, None
    if anchor["delay_ms"]:
        session.foreign_processes = max(1, session.foreign_processes)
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


def _block_size(session: Session, window: str, step_ms: float, *, live: bool) -> int:
    if window == "sustained":
        return endurance.SEEDS
    return steps_per_block(session, window, step_ms, _SHORT_BLOCKS.get(window) if live else None)


def _take_turns(session: Session, sides: dict[str, Side], window: str, seeds: list[int]) -> dict[str, Json]:
    phase, order = session.request["phase"], _dice.sample(list(sides), len(sides))
    if window == "sustained":
        return {name: endurance.block(session, sides[name], seeds, phase) for name in order}
    with on_one_core([] if session.on_gpu else [side.peer.child.process_id() for side in sides.values()]):
        blocks = {name: session.block(sides[name], window, seeds, phase) for name in order}
    session.monitor.sample()
    return blocks


def _pair_of(blocks: dict[str, Json], least_delay_ms: float) -> Pair:
    sides = blocks["reference"], blocks["candidate"]
    # The mean, so that work moved from one step of a block to another is still counted.
    times_ms = (statistics.fmean(side["times_ms"]) for side in sides)
    delay_ms = max(least_delay_ms, *(side.get("delay_ms", 0.0) for side in sides))
    return Pair._make([*times_ms, *(side.get("wait_ms", 0.0) for side in sides), delay_ms])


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
    phase, sustained = session.request["phase"], window == "sustained"
    sampling = session.request["sustained_sampling" if sustained else "sampling"]
    sides, archived, spread = {"candidate": candidate}, {}, 0.0
    if isinstance(reference, Side):
        sides["reference"] = reference
    else:
        archived, spread = {"reference": {"times_ms": [reference["windows"][window]]}}, reference["spreads"][window]
    count = _block_size(session, window, step_ms, live=not archived)
    comparison = Comparison(window, threshold, sampling["looks"], sampling["budget_s"], spread)
    auditor = Auditor(session, candidate, window, phase)
    for side in () if sustained else sides.values():
        session.block(side, window, session.seeds("warm", count), phase)

    turns: list[dict[str, Json]] = []
    estimate = None
    while estimate is None:
        start, seeds = time.monotonic(), session.seeds("paired", count)
        if window == "busy" and turns and len(turns) % PAIRS_PER_PLACEMENT == 0:
            for name in _dice.sample(list(sides), len(sides)):
                sides[name].call("move_buffers")
        turns.append(_take_turns(session, sides, window, seeds))
        pair_s = time.monotonic() - start
        near_deadline = session.limits.deadline - time.monotonic() < 5 + 3 * pair_s
        estimate = comparison.add(_pair_of(archived | turns[-1], delay_ms), pair_s, last=near_deadline)
        if audit:
            auditor.consider(seeds, turns[-1]["candidate"]["times_ms"], surely=estimate is not None)
    found = estimate._asdict() | {"window": window, "pairs": len(turns), "sampling_s": comparison.spent_s}
    if not sustained:
        return found | {"clocks": session.monitor.drain()}
    loads = {name: endurance.summary([turn[name] for turn in turns]) for name in sides}
    return found | {"window": "busy", "clocks": loads["candidate"]["clocks"], "sides": loads}
