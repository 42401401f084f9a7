"""The steps as plain functions of no arguments, for the timers that take such a thing."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch

from forgekernel import time_step
from forgekernel.cards import Implementation
from forgekernel.worker.runtime.cases import Cases
from forgekernel.worker.runtime.loader import load_implementation, load_module

from .records import Plant
from .steps import Step

_seeds = itertools.count()


@functools.cache
def _cases(step: Step) -> Cases:
    card = step.card.for_worker()
    return Cases(card, load_module(card.op_file), step.workload, "cuda", 0)


@functools.cache
def _function(step: Step, implementation: Implementation) -> Callable[..., Any]:
    return load_implementation(implementation, step.card.for_worker())


def on_new_buffers(step: Step, implementation: Implementation | None = None) -> Callable[[], Any]:
    """It has run once. Every call uses the same inputs, as is the custom with these timers."""
    cases, function = _cases(step), _function(step, implementation or step.reference)
    run = functools.partial(cases.step, function, cases.make(next(_seeds), step.phase))
    run()
    return run


def spin_ms(cycles: int) -> float:
    timing = time_step(lambda: torch.cuda._sleep(cycles), device="cuda", steps=100, capture=False, quiet=True)
    assert timing.ms_device is not None, timing.missing
    return timing.ms_device


def size_plant(share: float, step_ms: float) -> Plant:
    """Find the spin that takes that share of the step, by timing it alone."""
    short, long = 2_000, 40_000
    short_ms, long_ms = spin_ms(short), spin_ms(long)
    cycles = round(short + (share * step_ms - short_ms) * (long - short) / (long_ms - short_ms))
    return Plant(cycles, spin_ms(cycles) / step_ms)
