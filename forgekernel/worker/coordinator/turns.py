"""Short blocks of the two sides in random order, for as long as they are wanted."""

import math
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from ..protocol.findings import Json
from ..stats.stopping import Pair
from . import sustained
from .cores import on_one_core
from .reading import BlockSize, steps_per_block
from .session import Session, Side

# What starting a block costs falls on both sides of a pair, so it can be shorter than a reading's.
_SHORT_BLOCKS = {"busy": BlockSize(2.0, 2, 16), "pipelined": BlockSize(10.0, 4, 32)}
# Buffers stay in place for this many times as long as it took to move them.
_STAY = 3.0
# Before the first move, and between two.
FIRST_PAIRS, MOST_PAIRS = 2, 6
_dice = random.SystemRandom()
_Name = TypeVar("_Name")


class Turn(NamedTuple):
    pair: Pair
    seconds: float
    seeds: list[int]
    # Of each live side.
    blocks: dict[str, Json]


def orders(names: Sequence[_Name], dice: random.Random) -> Iterator[list[_Name]]:
    """A random order, and then its reverse. Otherwise a run of one order would pass a drift off as a difference."""
    while True:
        order = dice.sample(names, len(names))
        yield order
        yield order[::-1]


def take_turns(session: Session, sides: dict[str, Side | Json], window: str, step_ms: float) -> Iterator[Turn]:
    """`sides` has the `candidate` and the `reference`, which is live or the archive's windows."""
    live = {name: side for name, side in sides.items() if isinstance(side, Side)}
    archived = {name: {"times_ms": [side["windows"][window]]} for name, side in sides.items() if isinstance(side, dict)}
    if window == "sustained":
        count = sustained.SEEDS
    else:
        count = steps_per_block(session, window, step_ms, None if archived else _SHORT_BLOCKS.get(window))
        for side in live.values():
            session.block(side, window, session.seeds("warm", count), session.request["phase"])
    placement, pairs_left, stay_s = 0, FIRST_PAIRS, math.inf
    for order in orders(list(live), _dice):
        start, seeds = time.monotonic(), session.seeds("paired", count)
        if window != "busy":
            placement += 1
        elif not pairs_left or stay_s <= 0:
            for name in _dice.sample(list(live), len(live)):
                live[name].call("move_buffers")
            placement, pairs_left, stay_s = placement + 1, MOST_PAIRS, (1 + _STAY) * (time.monotonic() - start)
        blocks = _blocks(session, {name: live[name] for name in order}, window, seeds)
        seconds = time.monotonic() - start
        pairs_left, stay_s = pairs_left - 1, stay_s - seconds
        yield Turn(_pair_of(archived | blocks, placement), seconds, seeds, blocks)


def _blocks(session: Session, sides: dict[str, Side], window: str, seeds: list[int]) -> dict[str, Json]:
    phase = session.request["phase"]
    if window == "sustained":
        return {name: sustained.block(session, side, seeds, phase) for name, side in sides.items()}
    with on_one_core([] if session.on_gpu else [side.peer.child.process_id() for side in sides.values()]):
        blocks = {name: session.block(side, window, seeds, phase) for name, side in sides.items()}
    session.monitor.sample()
    return blocks


def _pair_of(blocks: dict[str, Json], placement: int) -> Pair:
    sides = blocks["reference"], blocks["candidate"]
    # The mean, so that work moved from one step of a block to another is still counted.
    times_ms = (statistics.fmean(side["times_ms"]) for side in sides)
    delay_ms = max(side.get("delay_ms", 0.0) for side in sides)
    return Pair._make([*times_ms, *(side.get("wait_ms", 0.0) for side in sides), delay_ms, placement])
