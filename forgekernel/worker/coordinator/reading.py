"""Read all five windows of one implementation, on the open workload."""

import math
import statistics
import time
from dataclasses import replace
from typing import NamedTuple

from ..protocol.measurements import RawReading, Windows
from ..protocol.runtime import Block, MissingWindow
from ..windows import NAMES, NO_GPU
from .audit import Auditor
from .session import RunningSide, Session


class BlockSize(NamedTuple):
    length_ms: float
    least_steps: int
    most_steps: int


_BLOCKS = {"busy": BlockSize(4.0, 2, 8), "call": BlockSize(4.0, 3, 4), "pipelined": BlockSize(30.0, 2, 32)}
_MOST_BLOCKS = 9
_LEAST_BLOCKS = 3
_WINDOW_BUDGET_S = 0.15


def steps_per_block(session: Session, window: str, step_ms: float, size: BlockSize | None = None) -> int:
    length_ms, least, most = size or _BLOCKS[window]
    wanted = min(most, max(least, math.ceil(length_ms / max(step_ms, 1e-6))))
    # The other windows hold a copy of each step's results beside its inputs.
    fitting = session.costs.most_steps // (1 if window == "pipelined" else 2)
    return max(1, min(wanted, fitting))


def take_reading(session: Session, side: RunningSide, phase: str, *, distrust: bool) -> RawReading:
    """With `distrust`, steps of every window go to the checker. Without, only those of the verdict's window do."""
    peak_memory_bytes = side.runner().peak_memory(session.seeds("memory")[0], phase)
    step_ms = min(session.block(side, "call", session.seeds("pilot", 1), phase).times_ms)
    blocks, times_ms = {}, {}
    for window in ("call", "pipelined", "busy") if session.on_gpu else ("call",):
        count = steps_per_block(session, window, step_ms)
        blocks[window] = _blocks(session, side, window, phase, count, audited=distrust or window == session.anchor)
        times_ms[window] = statistics.median(statistics.fmean(block.times_ms) for block in blocks[window])
    host_ms = statistics.median(block.host_ms for block in blocks["pipelined"]) if session.on_gpu else None
    return RawReading(
        workload=session.workload.name,
        phase=phase,
        windows=Windows(times_ms.get("busy"), None, times_ms.get("pipelined"), host_ms, times_ms["call"]),
        missing={} if session.on_gpu else {name: NO_GPU for name in NAMES if name != "call"},
        peak_memory_bytes=peak_memory_bytes,
        flops=session.costs.flops[phase],
        bytes_moved=session.costs.bytes_moved[phase],
        clocks=session.monitor.drain(),
        kernel_times=blocks[session.anchor][-1].kernels,
    )


def _blocks(session: Session, side: RunningSide, window: str, phase: str, count: int, *, audited: bool) -> list[Block]:
    session.block(side, window, session.seeds(window, count), phase)  # fills the allocator's cache
    blocks: list[Block] = []
    end = time.monotonic() + _WINDOW_BUDGET_S
    while len(blocks) < _LEAST_BLOCKS or (len(blocks) < _MOST_BLOCKS and time.monotonic() < end):
        seeds = session.seeds(window, count)
        blocks.append(session.block(side, window, seeds, phase))
        if window == session.anchor:
            session.monitor.sample()
    if audited:
        Auditor(session, side, window, phase).consider(seeds, blocks[-1].times_ms, surely=True)
    return blocks


def with_graph_window(session: Session, side: RunningSide, reading: RawReading) -> RawReading:
    """Call this last, because a failed capture costs the process. It raises if the replay is not the step."""
    if not session.on_gpu:
        return reading
    seeds, phase = session.seeds("graph", 2), reading.phase
    outcome = side.runner(len(seeds)).graph(seeds, phase)
    if isinstance(outcome, MissingWindow):
        if outcome.restart:
            side.restart()
        return replace(reading, missing=reading.missing | {"graph": outcome.reason})
    explanation = (
        "A replay of its captured CUDA graph does not recompute the results: some work is not launched on the "
        "current stream."
    )
    session.verify(side, 0, seeds[1], phase, if_wrong=explanation, verdict="rejected")
    return replace(reading, windows=replace(reading.windows, graph=outcome))
