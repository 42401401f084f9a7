"""Time steps that run back to back, and read the clocks and the energy that NVML sees meanwhile."""

from collections.abc import Sequence
from dataclasses import replace

from ..hardware.nvml import clocks_during
from ..protocol.measurements import Clocks, SustainedReading
from ..protocol.runtime import Block
from .audit import Auditor
from .session import RunningSide, Session

# The number of sets of values that the steps of a block take in turn.
SEEDS = 2


def time_block(session: Session, side: RunningSide, seeds: list[int], phase: str) -> tuple[Block, Clocks | None]:
    # Steps that run back to back hide another process's time slices inside their kernels. A short block shows them.
    delay_ms = session.block(side, "busy", seeds[:1], phase).delay_ms
    with session.monitor.polling() as polls:
        block = session.block(side, "sustained", seeds, phase)
    return replace(block, delay_ms=delay_ms), clocks_during(polls, *block.span_s)


def summary(blocks: Sequence[tuple[Block, Clocks | None]]) -> SustainedReading:
    """The reading of the block whose time is the median."""
    typical, clocks = sorted(blocks, key=lambda each: each[0].times_ms)[(len(blocks) - 1) // 2]
    (time_ms,), load = typical.times_ms, typical.load
    # The GPU's whole draw, idle moments included, is shared between the steps and forge's copies by their GPU time.
    joules = clocks.power_w * time_ms / 1000 / load if clocks and clocks.power_w and load else None
    return SustainedReading(time_ms, joules, load, clocks)


def take_reading(session: Session, side: RunningSide, phase: str) -> SustainedReading:
    seeds = session.seeds("sustained", SEEDS)
    block, clocks = time_block(session, side, seeds, phase)
    Auditor(session, side, "sustained", phase).consider(seeds, block.times_ms, surely=True)
    return summary([(block, clocks)])
