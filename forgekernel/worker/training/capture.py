"""Carry out `forge capture` on a recorded step: profile it by site, match the sites to cards, and try the libraries."""

import collections
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from ..protocol.cards import Implementation
from ..protocol.findings import it_raised
from ..protocol.training import IDLE, Captured, CaptureRequest, LibraryTrial, Part
from ..runtime.costs import CostModel
from . import CannotStudy, attribution, checking, loading, matching, problems, samples, timing
from .attribution import Event, Owner
from .calls import Call
from .matching import Match
from .samples import Key, Sample
from .sites import Site, discover, intercepted
from .tape import Step

_TIMED_STEPS = 5
# Tracing takes seconds, so only this many sites get a problem, beside those that the user has named.
_PROBLEMS = 5


def _profile(step: Step, sites: Sequence[Site], keys: Sequence[Key]) -> tuple[dict[Owner, float], dict[int, int]]:
    """The time of each owner and the number of calls. A site's number is its place in `keys`."""
    numbers, calls = {key: number for number, key in enumerate(keys)}, collections.Counter[int]()
    first = {key[0]: number for key, number in reversed(numbers.items())}

    def mark(site: Site, call: Call) -> object:
        # The shapes of an expert's calls may differ from one run to the next.
        with torch.profiler.record_function(attribution.OVERHEAD):
            number = numbers.get(samples.key_of(site, call), first.get(site))
        if number is None:
            return site.run(call)
        calls[number] += 1
        with torch.profiler.record_function(f"{attribution.SITE}{number}"):
            return site.run(call)

    step.prepare()
    profiling = torch.autograd.profiler.profile(use_device="cuda" if step.on_gpu else None, use_kineto=True)
    with intercepted(sites, mark), profiling as profiler, torch.profiler.record_function("forge step"):
        step.run()
    events = []
    for each in profiler.kineto_results.events():
        on_gpu, linked = each.device_type() == torch._C._autograd.DeviceType.CUDA, each.linked_correlation_id()
        # The others are calls of the CUDA runtime, and copies of the host's ranges.
        if not each.is_user_annotation() if on_gpu else not linked:
            times = each.start_ns(), each.start_ns() + each.duration_ns()
            node = each.sequence_nr(), each.fwd_thread_id()
            correlation = linked if on_gpu else each.correlation_id()
            events.append(Event(each.name(), *times, each.start_thread_id(), *node, correlation, on_gpu))
    return attribution.divide(events, on_gpu=step.on_gpu), calls


def _try_library(name: str, library: Implementation, sample: Sample, match: Match, own_ms: float) -> LibraryTrial:
    assert sample.call is not None
    try:
        run = match.runner(library)
        if faults := checking.check(run, sample.site.run, match.oracle(), sample.call).faults:
            return LibraryTrial(name, None, f"It is wrong on this call. {faults[0]}")
        return LibraryTrial(name, timing.call_ms(run, sample.call, on_gpu=match.workload.device == "cuda") / own_ms)
    except Exception as error:
        return LibraryTrial(name, None, it_raised(error))


def _with_match(part: Part, sample: Sample, match: Match) -> Part:
    assert sample.call is not None
    workload, op = match.workload, loading.op_of(match.spec)
    own_ms = timing.call_ms(sample.site.run, sample.call, on_gpu=workload.device == "cuda")
    fitting = {name: each for name, each in match.card.libraries.items() if each.device in (None, workload.device)}
    trials = [_try_library(name, each.implementation, sample, match, own_ms) for name, each in fitting.items()]
    cost = CostModel(match.spec, op, op.oracle).declared(workload, "train" if sample.upstream else "fwd")
    inputs = {view.path: part.inputs[view.path] for view in match.adapter.inputs.values()}
    return replace(part, inputs=inputs, op=match.card.op, workload=workload, libraries=trials, **cost._asdict())


def _with_problem(part: Part, sample: Sample) -> Part:
    if sample.call is None:
        return replace(part, no_problem="It has too many tensors, or sharded ones. Choose a site inside it.")
    try:
        return replace(part, problem=problems.problem_of(sample.site, sample.call))
    except Exception as error:
        reason = str(error) if isinstance(error, CannotStudy) else f"It cannot be traced. {it_raised(error)}"
        return replace(part, no_problem=reason.partition("\n")[0])


def _worth_a_problem(parts: dict[int | str, Part], taken: Sequence[Sample], named: Sequence[Site]) -> list[int]:
    """The largest call of each of the largest sites that match no card. PyTorch's own come only if they are named."""
    largest: dict[Site, int] = {}
    for which, part in sorted(parts.items(), key=lambda each: -each[1].forward_ms - each[1].backward_ms):
        if isinstance(which, int) and part.op is None:
            largest.setdefault(taken[which].site, which)
    own = [site for site, which in largest.items() if taken[which].call and not site.name.startswith("torch.")]
    return [which for site, which in largest.items() if site in own[:_PROBLEMS] or site in named]


def _parts(times: dict[Owner, float], taken: Sequence[Sample], matched: Sequence[int]) -> dict[int | str, Part]:
    """A site that matches a card keeps the time of the sites inside it, since a kernel would replace them too."""
    parts: dict[int | str, Part] = {}
    for owner, ms in times.items():
        which = next((each for each in owner.sites if each in matched), owner.sites[-1] if owner.sites else owner.part)
        name = which if isinstance(which, str) else taken[which].site.name
        part = parts.get(which, Part(name=name, forward_ms=0, backward_ms=0))
        added = {"backward_ms": part.backward_ms + ms} if owner.backward else {"forward_ms": part.forward_ms + ms}
        parts[which] = replace(part, **added)  # type: ignore[arg-type]
    return parts


def run(request: CaptureRequest, step: Step, named: Sequence[Site], progress: Callable[[str], None]) -> Captured | None:
    """Every rank runs the step equally often. Only rank 0 then goes on, and the others return None."""
    progress("finding the sites")
    sites = discover(step, named)
    progress("timing the step")
    step.prepare()
    step_ms = statistics.median(timing.wall_ms(step.run) for _ in range(_TIMED_STEPS))
    by_key = samples.take(step, sites)
    times, calls = _profile(step, sites, list(by_key))
    ranks = torch.distributed.get_world_size() if samples.is_distributed() else 1
    if ranks > 1:
        torch.distributed.barrier()
        if torch.distributed.get_rank():
            return None
    taken, matches, notes = list(by_key.values()), dict[int, Match](), list[str]()
    for number, sample in enumerate(taken):
        progress(f"matching {sample.site.name}")
        try:
            if sample.call and (match := matching.find(sample.site, sample.call, request.cards)):
                matches[number] = match
        except torch.OutOfMemoryError:
            notes.append(f"{sample.site.name} was not compared with the cards, for lack of memory.")
    # The profiler slows the host, so a CPU's times are scaled to the step's. A GPU's are as they were.
    busy_ms = sum(times.values())
    times = {owner: ms if step.on_gpu else ms * step_ms / busy_ms for owner, ms in times.items()}
    times |= {Owner(part=IDLE): max(0, step_ms - busy_ms)} if step.on_gpu else {}
    parts = _parts(times, taken, list(matches))
    for which, part in parts.items():
        if isinstance(which, int):
            progress(f"trying the libraries at {part.name}")
            part = replace(part, calls=calls[which], inputs=taken[which].inputs, upstream=taken[which].upstream)
            parts[which] = _with_match(part, taken[which], matches[which]) if which in matches else part
    for which in _worth_a_problem(parts, taken, named):
        progress(f"tracing {parts[which].name}")
        parts[which] = _with_problem(parts[which], taken[which])
    unused = (each.name for each in named if not any(one.site.target is each.target for one in taken))
    notes += [f"The step never calls {name}." for name in unused]
    return Captured(
        trains_on="cuda" if step.on_gpu else "cpu",
        ranks=ranks,
        step_ms=step_ms,
        parts=list(parts.values()),
        notes=notes,
    )
