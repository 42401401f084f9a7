"""Divide the time of a profiled step among its sites. These are pure functions of data."""

import collections
import heapq
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..protocol.training import COMMUNICATION, OPTIMIZER, OTHER

# The profiler's range for a call of a site has this name, followed by a number.
SITE = "forge site "
# This range holds forge's own work, which is no part of the step.
OVERHEAD = "forge overhead"
_BACKWARD = "autograd::engine::evaluate_function"
_COMMUNICATES = ("gloo:", "nccl", "c10d::", "record_param_comms")


class Event(NamedTuple):
    name: str
    start_ns: int
    end_ns: int
    thread: int = 0
    # Autograd's number for the node that an operation made or that is being run, and the thread that made the latter.
    sequence: int = -1
    forward_thread: int = 0
    # Work on the GPU has the `correlation` of the operation that launched it.
    correlation: int = 0
    on_gpu: bool = False


class Owner(NamedTuple):
    # The numbers of the sites that enclose the work, from the outside in. With none, `part` names it.
    sites: tuple[int, ...] = ()
    part: str = OTHER
    backward: bool = False


def _owners(events: Iterable[Event]) -> dict[Event, Owner]:
    """An operation belongs to the range around it, and a node of the backward pass to the operation that made it."""
    owners, makers = dict[Event, Owner](), dict[tuple[int, int], Owner]()
    open_ranges = collections.defaultdict[int, list[Event]](list)
    for event in sorted(events, key=lambda each: (each.start_ns, -each.end_ns)):
        around = open_ranges[event.thread]
        while around and around[-1].end_ns <= event.start_ns:
            around.pop()
        owner = owners[around[-1]] if around else Owner()
        if event.name.startswith(SITE):
            # Checkpointing runs a block's forward pass inside the node of another site.
            is_recomputed = owner.backward and not any(each.name.startswith(SITE) for each in around)
            outer = () if is_recomputed else owner.sites
            owner = Owner((*outer, int(event.name.removeprefix(SITE))), backward=owner.backward)
        elif event.name == OVERHEAD:
            owner = Owner(part=OVERHEAD)
        elif event.name.startswith(_BACKWARD):
            owner = makers.get((event.forward_thread, event.sequence), Owner())._replace(backward=True)
        elif event.name.startswith("Optimizer.step"):
            owner = Owner(part=OPTIMIZER)
        elif event.name.startswith(_COMMUNICATES):
            owner = Owner(part=COMMUNICATION, backward=owner.backward)
        elif event.sequence >= 0 and not event.forward_thread:
            makers[event.thread, event.sequence] = owner
        owners[event] = owner
        around.append(event)
    return owners


def divide(events: Sequence[Event], *, on_gpu: bool) -> dict[Owner, float]:
    """Each moment of work goes to one owner, in ms. Communication counts only while nothing is being computed."""
    owners = _owners(each for each in events if not each.on_gpu)
    launchers = {event.correlation: owner for event, owner in owners.items() if event.correlation}
    spans = []
    for event in (each for each in events if each.on_gpu == on_gpu):
        owner = launchers.get(event.correlation, Owner()) if on_gpu else owners[event]
        if event.name.startswith(_COMMUNICATES):
            spans.append((event, 1, owner._replace(sites=(), part=COMMUNICATION)))
        else:
            spans.append((event, 2 if on_gpu or event.name.startswith("aten::") else 0, owner))
    return {owner: ms for owner, ms in _exclusive_ms(spans).items() if owner.part != OVERHEAD}


def _exclusive_ms(spans: Sequence[tuple[Event, int, Owner]]) -> dict[Owner, float]:
    """Where spans overlap, the one of the highest rank has the time, and of those the one that began last."""
    totals = collections.defaultdict[Owner, float](float)
    waiting = sorted(spans, key=lambda each: each[0].start_ns, reverse=True)
    moments = sorted({moment for event, _, _ in spans for moment in (event.start_ns, event.end_ns)})
    running: list[tuple[int, int, int, Owner]] = []
    for now, then in itertools.pairwise(moments):
        while waiting and waiting[-1][0].start_ns <= now:
            event, rank, owner = waiting.pop()
            heapq.heappush(running, (-rank, -event.start_ns, event.end_ns, owner))
        while running and running[0][2] <= now:
            heapq.heappop(running)
        if running:
            totals[running[0][3]] += (then - now) / 1e6
    return dict(totals)
