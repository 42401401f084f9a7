"""Carry out `forge capture` on a recorded step: profile it by site, match the sites to cards, and try the libraries."""

import collections
import functools
import itertools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from ..protocol.findings import it_raised
from ..protocol.training import IDLE, Captured, CaptureRequest, Part
from ..runtime.costs import CostModel
from . import CannotStudy, attribution, excerpts, libraries, loading, matching, problems, samples, timing
from .attribution import Event, Owner
from .calls import Call
from .inner import InnerSite, inner_sites
from .matching import Match
from .samples import Key, Sample, Samples
from .sites import Site, discover, intercepted
from .tape import Step

_TIMED_STEPS = 5
# Tracing takes seconds, so only this many sites with this share of the step get a problem, and the named ones.
_PROBLEMS, _LEAST_SHARE = 5, 0.01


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
        # The others are copies of the host's ranges, or belong to CUDA and CUPTI, which number their own events.
        is_of_cuda = linked or each.name().startswith("cuda") or each.device_index() < 0
        if not (each.is_user_annotation() if on_gpu else is_of_cuda):
            times = each.start_ns(), each.start_ns() + each.duration_ns()
            node = each.sequence_nr(), each.fwd_thread_id()
            correlation = linked if on_gpu else each.correlation_id()
            events.append(Event(each.name(), *times, each.start_thread_id(), *node, correlation, on_gpu))
    return attribution.divide(events, on_gpu=step.on_gpu), calls


def _with_match(part: Part, call: Call, match: Match) -> Part:
    workload, op = match.workload, loading.op_of(match.spec)
    cost = CostModel(match.spec, op, op.oracle).declared(workload, "train" if part.upstream else "fwd")
    return replace(
        part,
        inputs={view.path: part.inputs[view.path] for view in match.adapter.inputs.values()},
        op=match.card.op,
        workload=workload,
        sample=excerpts.excerpt_of(call, match),
        **cost._asdict(),
    )


def _with_problem(part: Part, site: Site, call: Call | None) -> Part:
    if call is None:
        return replace(part, no_problem="It has too many tensors, or sharded ones. Choose a site inside it.")
    try:
        return replace(part, problem=problems.problem_of(site, call))
    except Exception as error:
        reason = str(error) if isinstance(error, CannotStudy) else f"It cannot be traced. {it_raised(error)}"
        return replace(part, no_problem=reason.partition("\n")[0])


def _worth_a_problem(parts: dict[int | str, Part], taken: Sequence[Sample], named: Sequence[Site]) -> list[int]:
    """The largest call of each of the largest sites that match no card. PyTorch's own come only if they are named."""
    largest: dict[Site, int] = {}
    for which, part in sorted(parts.items(), key=lambda each: -each[1].ms):
        if isinstance(which, int) and part.op is None:
            largest.setdefault(taken[which].site, which)
    least_ms = _LEAST_SHARE * sum(each.ms for each in parts.values())
    large = [site for site in largest if sum(one.ms for one in parts.values() if one.name == site.name) >= least_ms]
    own = [site for site in large if taken[largest[site]].is_small and not site.name.startswith("torch.")]
    return [which for site, which in largest.items() if site in own[:_PROBLEMS] or site in named]


def _parts(times: dict[Owner, float], taken: Sequence[Sample], described: Sequence[Part]) -> dict[int | str, Part]:
    """A site that matches a card keeps the time of the sites inside it, since a kernel would replace them too.

    The code between a module's layers is a part of its own only if it matches.
    """
    parts: dict[int | str, Part] = {}
    for owner, ms in times.items():
        matched = (each for each in owner.sites if described[each].op)
        others = (each for each in reversed(owner.sites) if not isinstance(taken[each].site, InnerSite))
        which = next(itertools.chain(matched, others), owner.part)
        part = parts.get(which) or (Part(name=which) if isinstance(which, str) else described[which])
        added = {"backward_ms": part.backward_ms + ms} if owner.backward else {"forward_ms": part.forward_ms + ms}
        parts[which] = replace(part, **added)  # type: ignore[arg-type]
    return parts


def run(request: CaptureRequest, step: Step, named: Sequence[Site], progress: Callable[[str], None]) -> Captured | None:
    """Every rank runs the step equally often. Only rank 0 then goes on, and the others return None."""
    progress("finding the sites")
    sites = discover(step, named)
    sites += inner_sites(step, sites)
    progress("timing the step")
    step.prepare()
    step_ms = statistics.median(timing.wall_ms(step.run) for _ in range(_TIMED_STEPS))
    real = Samples(step, sites)
    # The profiler slows all later launches, so it comes after the libraries' trials, unless other ranks would wait.
    profiled = functools.cache(functools.partial(_profile, step, sites, list(real.by_key)))
    ranks = torch.distributed.get_world_size() if samples.is_distributed() else 1
    if ranks > 1:
        profiled()
        torch.distributed.barrier()
        if torch.distributed.get_rank():
            return None
    taken, notes = list(real.by_key.values()), list[str]()
    described = {each.key: Part(name=each.site.name, inputs=each.inputs, upstream=each.upstream) for each in taken}
    tried = dict[Key, libraries.Trials]()
    for sample, call, match in matching.matches(real, request.cards, progress, notes):
        progress(f"trying the libraries at {sample.site.name}")
        described[sample.key] = _with_match(described[sample.key], call, match)
        tried[sample.key] = libraries.trials(sample.site, call, match)
        del call  # The next run of the step may need its memory.
    real.release()
    progress("profiling the step")
    times, calls = profiled()
    # The profiler slows the host, so a CPU's times are scaled to the step's. A GPU's are as they were.
    busy_ms = sum(times.values())
    times = {owner: ms if step.on_gpu else ms * step_ms / busy_ms for owner, ms in times.items()}
    times |= {Owner(part=IDLE): max(0, step_ms - busy_ms)} if step.on_gpu else {}
    parts = _parts(times, taken, [replace(each, calls=calls[at]) for at, each in enumerate(described.values())])
    for which in sorted(_worth_a_problem(parts, taken, named)):
        progress(f"tracing {parts[which].name}")
        parts[which] = _with_problem(parts[which], taken[which].site, real.call_of(taken[which]))
    real.release()
    progress("looking for later reads of what the libraries overwrite")
    trials = libraries.without_harmful_writes(step, sites, tried)
    for which in (number for number, each in enumerate(taken) if each.key in trials and number in parts):
        parts[which] = replace(parts[which], libraries=trials[taken[which].key])
    unused = (each.name for each in named if not any(one.site.target is each.target for one in taken))
    notes += [f"The step never calls {name}." for name in unused]
    return Captured(
        trains_on="cuda" if step.on_gpu else "cpu",
        ranks=ranks,
        step_ms=step_ms,
        parts=excerpts.within_the_bound(parts.values()),
        notes=notes,
    )
