"""Blocks of the sustained regime, with the clocks and the energy that NVML saw during them."""

from collections.abc import Sequence

from ..hardware.nvml import clocks_during
from ..protocol.findings import Json
from .audit import Auditor
from .session import Session, Side

# The sets of values that a block takes in turn.
SEEDS = 2


def block(session: Session, side: Side, seeds: list[int], phase: str) -> Json:
    # Steps back to back hide another process's turns inside their kernels. A short block first shows them.
    delay_ms = session.block(side, "busy", seeds[:1], phase)["delay_ms"]
    with session.monitor.polling() as polls:
        reading = session.block(side, "sustained", seeds, phase)
    return reading | {"delay_ms": delay_ms, "clocks": clocks_during(polls, *reading["span_s"])}


def summary(blocks: Sequence[Json]) -> Json:
    """The block whose time is the median, as records hold it."""
    typical = sorted(blocks, key=lambda each: each["times_ms"])[(len(blocks) - 1) // 2]
    (time_ms,), load, clocks = typical["times_ms"], typical["load"], typical["clocks"]
    # The card's whole draw, idle moments included, is shared between the steps and forge's copies by their GPU time.
    joules = clocks["power_w"] * time_ms / 1000 / load if clocks and clocks["power_w"] and load else None
    return {"ms": time_ms, "joules": joules, "load": load, "clocks": clocks}


def take_reading(session: Session, side: Side, phase: str) -> Json:
    seeds = session.seeds("sustained", SEEDS)
    measured = block(session, side, seeds, phase)
    Auditor(session, side, "sustained", phase).consider(seeds, measured["times_ms"], surely=True)
    return summary([measured])
