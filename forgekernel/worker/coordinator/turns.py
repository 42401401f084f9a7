"""Time short blocks of any number of sides in random order, for as long as the caller wants more."""

import math
import random
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from ..protocol.measurements import Clocks
from ..protocol.runtime import Block
from . import sustained
from .cores import on_one_core
from .reading import BlockSize, steps_per_block
from .session import RunningSide, Session

# The cost of starting a block falls on all sides alike, so a block can be shorter than a reading's.
_SHORT_BLOCKS = {"busy": BlockSize(2.0, 2, 48), "pipelined": BlockSize(10.0, 4, 32)}
# Buffers stay in place for this many times as long as it took to move them.
_STAY = 3.0
# The number of turns before the first move, and between two moves.
FIRST_PAIRS, MOST_PAIRS = 2, 6
_dice = random.SystemRandom()
T = TypeVar("T")


class Turn(NamedTuple):
    # One for each side, in the order in which the sides were given.
    blocks: list[Block]
    # Only in the sustained regime: the clocks during each block.
    clocks: list[Clocks | None]
    # Turns with the same number ran with their buffers in the same places.
    placement: int
    seconds: float
    seeds: list[int]


def orders(items: Sequence[T], dice: random.Random) -> Iterator[list[T]]:
    """A random order, and then its reverse. Otherwise a run of one order would make a drift look like a difference."""
    while True:
        order = dice.sample(items, len(items))
        yield order
        yield order[::-1]


def take_turns(
    session: Session, sides: Sequence[RunningSide], window: str, phase: str, step_ms: float
) -> Iterator[Turn]:
    """A side that is alone is compared with an archived reading, so its blocks are as long as that reading's were."""
    if window == "sustained":
        count = sustained.SEEDS
    else:
        count = steps_per_block(session, window, step_ms, _SHORT_BLOCKS.get(window) if len(sides) > 1 else None)
        for side in sides:
            session.block(side, window, session.seeds("warm", count), phase)
    placement, turns_left, stay_s = 0, FIRST_PAIRS, math.inf
    for order in orders(sides, _dice):
        start, seeds = time.monotonic(), session.seeds("paired", count)
        if window != "busy":
            placement += 1
        elif not turns_left or stay_s <= 0:
            for side in _dice.sample(sides, len(sides)):
                side.runner().move_buffers()
            placement, turns_left, stay_s = placement + 1, MOST_PAIRS, (1 + _STAY) * (time.monotonic() - start)
        timed = _time_blocks(session, order, window, seeds, phase)
        seconds = time.monotonic() - start
        turns_left, stay_s = turns_left - 1, stay_s - seconds
        yield Turn([timed[side][0] for side in sides], [timed[side][1] for side in sides], placement, seconds, seeds)


def _time_blocks(
    session: Session, sides: Sequence[RunningSide], window: str, seeds: list[int], phase: str
) -> dict[RunningSide, tuple[Block, Clocks | None]]:
    if window == "sustained":
        return {side: sustained.time_block(session, side, seeds, phase) for side in sides}
    with on_one_core([] if session.on_gpu else [side.peer.child.process_id() for side in sides]):
        blocks = [session.block(side, window, seeds, phase) for side in sides]
    session.monitor.sample()
    return {side: (block, None) for side, block in zip(sides, blocks, strict=True)}
