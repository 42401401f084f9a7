"""Carry out `forge step` on a recorded step: put the replacements in, check them, and time the step in turns."""

import collections
import random
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import torch

from .. import BOOT
from ..protocol.cards import Implementation
from ..protocol.findings import Finding, it_raised
from ..protocol.training import Stepped, StepRequest
from ..stats.intervals import ratio_interval
from . import CannotStudy, loading, matching, samples, timing
from .inner import inner_sites
from .samples import Key
from .sites import Site, discover
from .swaps import Incorrect, Replacement, Swaps
from .tape import Step


def _name_of(implementation: Implementation) -> str:
    file = implementation.module or implementation.file.rpartition("/")[2]
    return file if implementation.function == "run" else f"{file}:{implementation.function}"


def _frames_of(error: BaseException | None) -> str | None:
    """The last frames outside of forge."""
    frames = traceback.extract_tb(error.__traceback__) if error else []
    others = [each for each in frames if not Path(each.filename).is_relative_to(Path(BOOT).parent)]
    return "".join(traceback.format_list(others[-6:])) or None


def _swapped(implementation: Implementation) -> Replacement:
    function = loading.function_of(implementation)
    return Replacement(_name_of(implementation), lambda call: call.invoke(function))


def _replacements(
    request: StepRequest, step: Step, named: Mapping[str, Site], progress: Callable[[str], None], notes: list[str]
) -> dict[Site, dict[Key | None, Replacement]]:
    found = collections.defaultdict[Site, dict[Key | None, Replacement]](dict)
    for path, implementation in request.swaps.items():
        found[named[path]][None] = _swapped(implementation)
    unused, swapped = set(request.uses), [each.target for each in found]
    if unused:
        sites = [each for each in discover(step, named.values()) if each.target not in swapped]
        taken = samples.Samples(step, [*sites, *inner_sites(step, sites)])
        for sample, call, match in matching.matches(taken, request.cards, progress, notes):
            unused.discard(match.card.op)
            kernel = request.uses[match.card.op]
            found[sample.site][call.key()] = Replacement(_name_of(kernel), match.runner(kernel), match.oracle())
            del call
    if unused:
        raise CannotStudy(
            f"No site of the step matches the card {min(unused)}, so its kernel would never be called. "
            "`forge capture` lists the sites and their cards."
        )
    return dict(found)


def _time(request: StepRequest, step: Step, swaps: Swaps, result: Stepped, progress: Callable[[str], None]) -> None:
    def pair(clock: Callable[[Callable[[], None]], float]) -> tuple[float, float]:
        figures = {}
        for swapped in order.sample((False, True), 2):
            with swaps.installed(swapped=swapped):
                step.prepare()
                figures[swapped] = clock(step.run)
        return figures[False], figures[True]

    def peak_bytes(work: Callable[[], None]) -> float:
        torch.cuda.reset_peak_memory_stats()
        work()
        return torch.cuda.max_memory_allocated()

    order, looks = random.Random(), dict(request.sampling.looks)
    for _ in range(2):
        pair(timing.wall_ms)
    # On a GPU, the second half of the time goes to runs under the profiler.
    share_s = request.sampling.budget_s / (2 if step.on_gpu else 1)
    end = time.monotonic() + share_s
    while (count := len(result.wall_ms)) < min(looks) or time.monotonic() < end:
        ratios = [before / after for before, after in result.wall_ms]
        if request.stop_at and count in looks and ratio_interval(ratios, looks[count]).settles(request.stop_at):
            break
        progress(f"timing pair {count + 1}")
        result.wall_ms.append(pair(timing.wall_ms))
    end = time.monotonic() + share_s
    while step.on_gpu and (done := len(result.gpu_ms)) < count and (done < min(looks) or time.monotonic() < end):
        progress(f"profiling pair {done + 1}")
        result.gpu_ms.append(pair(timing.gpu_ms))
    for before, after in (pair(peak_bytes) for _ in range(2 if step.on_gpu else 0)):
        result.peak_memory_bytes.append((int(before), int(after)))


def run(request: StepRequest, step: Step, named: Mapping[str, Site], progress: Callable[[str], None]) -> Stepped:
    if samples.is_distributed() and torch.distributed.get_world_size() > 1:
        raise CannotStudy("`forge step` judges one process. Run the script with one, or use `forge capture`.")
    result = Stepped(trains_on="cuda" if step.on_gpu else "cpu", fault=None, tokens=step.tokens())
    try:
        progress("finding the sites")
        replacements = _replacements(request, step, named, progress, result.notes)
        swaps = Swaps(step, replacements)
        swaps.check(progress)
        if unused := [each.name for each, own in replacements.items() if None in own and not swaps.checked[each.name]]:
            raise CannotStudy(
                f"The step never calls {unused[0]}, apart from inside other replaced sites, so the swap shows nothing. "
                "`forge capture` lists the sites that it calls."
            )
        _time(request, step, swaps, result, progress)
    except Incorrect as incorrect:
        return replace(result, fault="incorrect", reasons=list(incorrect.args))
    except (CannotStudy, Finding) as cause:
        return replace(result, fault="error", reasons=[str(cause)], traceback=_frames_of(cause.__cause__))
    except Exception as error:
        reason = f"The step could not be run with the replacements. {it_raised(error)}"
        return replace(result, fault="error", reasons=[reason], traceback=_frames_of(error))
    return replace(result, checked=dict(swaps.checked), notes=[*result.notes, *swaps.notes])
