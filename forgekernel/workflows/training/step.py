"""Gate a whole training step with some of its sites replaced."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from forgekernel import verdict
from forgekernel.results import WorkloadResult
from forgekernel.submit import WorkerJob
from forgekernel.training.records import BUSY_SHARE, Estimate, Measure, StepResult
from forgekernel.training.replacements import Replacements
from forgekernel.worker.protocol.gate import Sampling
from forgekernel.worker.protocol.training import Stepped, StepRequest
from forgekernel.worker.stats.intervals import Interval, ratio_interval
from forgekernel.workflows.common.context import Host, Options, place_of, require_positive
from forgekernel.workflows.training.common import command_fields, hardware_of, machine_of, site_card

MIN_SPEEDUP = 0.98
_BUDGET_S = 60.0


def gate_step(
    command: Sequence[str],
    *,
    swaps: Mapping[str, str] | None = None,
    uses: Mapping[str, str] | None = None,
    min_speedup: float = MIN_SPEEDUP,
    seconds: float | None = None,
    options: Options | None = None,
) -> StepResult:
    """`swaps` has a function for each site, and `uses` a kernel or a reference's name for each operator.

    With `seconds`, sampling goes on for that long, even if the verdict is sure before.
    """
    require_positive("--min-speedup", min_speedup)
    require_positive("--seconds", _BUDGET_S if seconds is None else seconds)
    host = Host(options)
    replacements = Replacements.find(host.workspace, swaps or {}, uses or {}, Path.cwd())
    return run_step(host, command, replacements, min_speedup, seconds)


def run_step(
    host: Host,
    command: Sequence[str],
    replacements: Replacements,
    min_speedup: float,
    seconds: float | None,
    least_pairs: int = 0,
) -> StepResult:
    # Wall time scatters as a CPU's does, whichever device trains.
    looks = verdict.sampling("burst", "cpu", least_pairs).looks
    machine, sampling = machine_of(host, ()), Sampling(looks, seconds or _BUDGET_S)
    request = StepRequest(
        **command_fields(host, machine, command),
        cards=[site_card(each) for each in replacements.cards.values()],
        sites=list(replacements.functions),
        swaps=replacements.functions,
        uses=replacements.kernels,
        sampling=sampling,
        stop_at=None if seconds else min_speedup,
    )
    outcome = host.backend.run(WorkerJob(request, host.options.timeout_s), host.progress)
    stepped = host.result_of(request, outcome)
    sentence = " ".join(stepped.reasons)
    result = StepResult(
        op="step",
        candidate=replacements.label,
        passed=False,
        verdict=stepped.fault or "correct",
        reasons=stepped.reasons,
        min_speedup=min_speedup,
        phase="train",
        hardware=hardware_of(machine, stepped.trains_on),
        device=stepped.trains_on,
        job=outcome.job_id,
        **place_of(outcome.origin),
        workloads=[WorkloadResult(name="step", passed=False, verdict=stepped.fault, sentence=sentence, window="wall")],
        notes=stepped.notes,
        traceback=stepped.traceback,
        checked=stepped.checked,
    )
    return result if stepped.fault else _with_speed(result, stepped, sampling, min_speedup)


def _measure(pairs: Sequence[tuple[float, float]], sampling: Sampling) -> Measure:
    """Between two looks, Student's t of the earlier one errs on the wide side."""
    critical = min((t for count, t in sampling.looks if count <= len(pairs)), default=sampling.looks[0][1])
    columns = *zip(*pairs, strict=True), [before / after for before, after in pairs]
    intervals = (ratio_interval(each, critical) for each in columns)
    return Measure(*(Estimate(each.estimate, each.low, each.high) for each in intervals))


def _with_speed(result: StepResult, stepped: Stepped, sampling: Sampling, min_speedup: float) -> StepResult:
    rates = [
        (1000 * stepped.tokens / one, 1000 * stepped.tokens / other) for one, other in stepped.wall_ms if stepped.tokens
    ]
    samples = {"wall_ms": stepped.wall_ms, "gpu_ms": stepped.gpu_ms, "tokens_per_s": rates}
    samples |= {"peak_memory_bytes": [(float(one), float(other)) for one, other in stepped.peak_memory_bytes]}
    measures = {name: _measure(pairs, sampling) for name, pairs in samples.items() if pairs}
    wall, notes = measures["wall_ms"], list(result.notes)
    interval = Interval(wall.ratio.low, wall.ratio.value, wall.ratio.high)
    judged = verdict.judge_speed("step", "the script's own code", interval, min_speedup)
    if judged.verdict == "inconclusive" and not result.contended:
        notes.append(f"It was timed for {len(stepped.wall_ms)} pairs. A larger --seconds gives a narrower interval.")
    if result.contended and result.device == "cuda":
        doubt = f"step: the speed-up was {verdict.span(interval)}. {verdict.CAUSES['contention']}"
        judged = replace(judged, passed=False, verdict="inconclusive", sentence=doubt)
    judged = replace(
        judged, window="wall", pairs=len(stepped.wall_ms), reference_ms=wall.before.value, candidate_ms=wall.after.value
    )
    busy = measures["gpu_ms"].after.value / wall.after.value if stepped.gpu_ms else None
    if host_bound := None if busy is None else busy < BUSY_SHARE:
        notes.append(f"The host is the limit: the GPU works for {busy:.0%} of the step, so less GPU time gains little.")
    return replace(
        result, **verdict.overall([judged]), workloads=[judged], measures=measures, host_bound=host_bound, notes=notes
    )
