"""Turn the run of a plan into the `Result` of a check or a gate."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from forgekernel import ncu, verdict
from forgekernel.archive.records import Sustained, fastest
from forgekernel.results import Result, Verdict, WorkloadResult
from forgekernel.worker.hardware.nvml import POWER_CAP
from forgekernel.worker.protocol.findings import FindingRecord
from forgekernel.worker.protocol.measurements import Check, Clocks, PairedTiming
from forgekernel.workflows.baseline import coverage
from forgekernel.workflows.common import signatures
from forgekernel.workflows.common.context import place_of
from forgekernel.workflows.common.readings import reading_from, reading_notes
from forgekernel.workflows.gate import memory, scenarios
from forgekernel.workflows.gate.engine import PlanRun
from forgekernel.workflows.gate.plan import GatePlan
from forgekernel.workflows.gate.targets import SUSTAINED_SPREAD, sustained_target

NOTABLE_DRIFT = {"cuda": 0.03, "cpu": 0.10}
_FULL_LOAD = 0.8
_BACKWARD_ONLY = (
    "Only the backward pass is timed. A kernel that computes its gradients in the forward pass looks faster than it "
    "is, so decide with --phase train."
)


def check_result(run: PlanRun, place: int = 0) -> Result:
    """Say whether the side at this place in the plan is correct."""
    plan, measured = run.plan, run.result.sides[place]
    environment = plan.context.environment(plan.workloads[0].device)
    result = Result(
        op=plan.context.operator.name,
        candidate=plan.sides[place].name,
        passed=True,
        verdict="correct",
        reasons=[],
        workloads=[],
        phase=plan.timed_phase,
        hardware=environment.hardware,
        device=environment.device,
        seed=run.seed,
        job=run.job,
        source_hash=measured.source_hash,
        checks=measured.checks,
        notes=[*plan.context.card.file.notes, *([measured.binding] if measured.binding else [])],
        scenarios=scenarios.scenario_results(plan.context.workspace, f"{run.job}-{place}", measured.scenarios),
        **place_of(run.origin, run.result.foreign_processes),
    )
    if measured.finding:
        return _failed(result, measured.finding, measured.failed_on, [each.name for each in plan.workloads])
    readings = {name: reading_from(each, environment.hardware) for name, each in measured.readings.items()}
    workloads = [
        WorkloadResult(
            name=each.name,
            passed=True,
            verdict="correct",
            sentence=_margin(each.name, measured.checks),
            reading=readings.get(each.name),
            params=each.params,
            dtype=each.dtype,
        )
        for each in plan.workloads
    ]
    notes = reading_notes(list(readings.values()), max(run.origin.foreign_processes, run.result.foreign_processes))
    if any(each.backward_only for each in plan.workloads):
        notes.append(_BACKWARD_ONLY)
    notes += scenarios.options_notes(result.scenarios)
    known = plan.context.card.waivers_of(plan.sides[place].implementation)
    notes += scenarios.unused_waivers([each for each in plan.sides[place].waive if each not in known], result.scenarios)
    return replace(
        result, reasons=[each.sentence for each in workloads], workloads=workloads, notes=result.notes + notes
    )


def _belongs(check_name: str | None, workload: str) -> bool:
    """A failure outside any workload, as at import, belongs to all of them."""
    return check_name in (None, workload) or str(check_name).startswith(f"{workload}/")


def _margin(workload: str, checks: list[Check]) -> str:
    errors = [error for check in checks if _belongs(check.name, workload) for error in check.errors]
    nearest = max(errors, key=lambda error: error.share)
    return (
        f"{workload}: correct; the error nearest its limit is {nearest.error:.1e} against {nearest.limit:.1e} "
        f"({nearest.tensor}, by {nearest.measure})."
    )


def _failed(result: Result, finding: FindingRecord, failed_on: str | None, names: Sequence[str]) -> Result:
    word: Verdict = "error" if finding.verdict == "card" or finding.verdict == "forge" else finding.verdict
    reasons = [f"{failed_on}: {reason}" if failed_on else reason for reason in finding.reasons]
    reasons += scenarios.advice(result.scenarios)
    if failed_on:
        reasons.append(f"Repeat it with --seed {result.seed}.")
    workloads = [
        WorkloadResult(name=name, passed=False, verdict=word, sentence=" ".join(reasons))
        if _belongs(failed_on, name)
        else WorkloadResult(name=name, passed=False, verdict=None, sentence=f"{name}: not finished.")
        for name in names
    ]
    return replace(
        result,
        passed=False,
        verdict=word,
        reasons=reasons,
        workloads=workloads,
        mismatches=finding.mismatches,
        traceback=finding.traceback or None,
    )


def gate_result(run: PlanRun, regime: str = "burst") -> Result:
    """Say whether the plan's candidate is correct, and fast enough in this regime."""
    plan, thresholds = run.plan, run.plan.thresholds
    assert thresholds is not None
    checked = replace(check_result(run), min_speedup=thresholds.min_speedup, regime=regime)
    if not checked.passed:
        return checked
    results, notes = [], list(checked.notes)
    for each in checked.workloads:
        comparison = run.result.sides[0].comparisons[each.name]
        paired = comparison.anchor if regime == "burst" else comparison.sustained
        assert paired is not None
        result = _with_speed(plan, each, paired, thresholds.min_speedup, regime)
        result = replace(result, sampling_s=comparison.sampling_s)
        if step := comparison.pipelined:
            result = verdict.with_whole_step(result, step.interval, thresholds.min_pipelined_speedup, step.limit)
        if baseline := plan.baselines.get(each.name):
            result = replace(
                memory.with_memory(result, baseline, plan.phase, regime),
                untried=coverage.untried(plan.context, baseline, each.name),
                only_eager=coverage.has_only_eager(plan.context.card, baseline, each.name),
            )
        results.append(result)
        notes += memory.memory_notes(result, checked.op)
        notes += _drift_notes(result, plan.workloads[0].device)
        if regime == "sustained":
            notes += _sustained_notes(result, comparison.anchor.interval.estimate)
    if not thresholds.sustained_sampling:
        notes += _power_cap_notes(plan, results)
    return replace(checked, workloads=results, notes=notes, **verdict.overall(results))


def _with_speed(
    plan: GatePlan, checked: WorkloadResult, paired: PairedTiming, min_speedup: float, regime: str
) -> WorkloadResult:
    name, archived_ms = checked.name, None
    target, baseline = plan.targets[name], plan.baselines.get(name)
    if baseline and regime == "burst":
        archived_ms = fastest(baseline.readings, name, plan.phase).anchor_ms
    elif baseline and (sustained := sustained_target(baseline, name, plan.phase)):
        archived_ms = sustained.ms
    return replace(
        verdict.judge_speed(name, plan.sides[target.side].name, paired.interval, min_speedup, paired.limit),
        window=paired.window,
        pairs=paired.pairs,
        candidate_ms=paired.candidate_ms,
        reference_ms=paired.reference_ms,
        role=baseline.role if baseline else None,
        archived_ms=archived_ms,
        drift=paired.reference_ms / archived_ms - 1 if archived_ms and not target.frozen else None,
        clocks=paired.clocks,
        sustained=msgspec.convert(paired.sides, dict[str, Sustained], from_attributes=True),
        reading=checked.reading,
        params=checked.params,
        dtype=checked.dtype,
    )


def _is_capped(clocks: Clocks | None) -> bool:
    return clocks is not None and POWER_CAP in (clocks.throttle_reasons or ())


def _power_cap_notes(plan: GatePlan, results: Sequence[WorkloadResult]) -> list[str]:
    """The cap may show in today's bursts, or in the target's archived sustained reading."""
    capped = []
    for each in results:
        baseline = plan.baselines.get(each.name)
        sustained = sustained_target(baseline, each.name, plan.phase) if baseline else None
        if sustained and each.archived_ms and _is_capped(sustained.clocks):
            loss = sustained.ms / each.archived_ms - 1
            capped.append(
                f"{each.name} ({each.reference} takes {loss:.0%} longer there)" if loss >= 0.01 else each.name
            )
        elif _is_capped(each.clocks):
            capped.append(each.name)
    if not capped:
        return []
    return [
        f"The GPU reaches its power cap on {', '.join(capped)}, and training would keep it there. Clocks fall and "
        "ratios shift under the cap, so `gate --regime sustained` may disagree."
    ]


def _drift_notes(result: WorkloadResult, device: str) -> list[str]:
    if result.drift is None or abs(result.drift) <= (SUSTAINED_SPREAD if result.sustained else NOTABLE_DRIFT[device]):
        return []
    return [
        f"{result.reference} on {result.name} has drifted {result.drift:+.1%} from the archive "
        f"({result.reference_ms:.4g} ms now, {result.archived_ms:.4g} ms then). The verdict uses today's time."
    ]


def _sustained_notes(result: WorkloadResult, burst_speedup: float) -> list[str]:
    return [f"In bursts, the speed-up on {result.name} is {burst_speedup:.3f}×."] + [
        f"The {side} kept the GPU only {each.load:.0%} busy on {result.name}, because the host is the limit. "
        "It may not have reached the power cap."
        for side, each in result.sustained.items()
        if each.load < _FULL_LOAD
    ]


def with_ncu_lines(run: PlanRun, result: Result) -> Result:
    """Profile a correct candidate, if its card sets limits on Nsight Compute's counters, and apply those."""
    plan = run.plan
    if not (lines := plan.context.card.file.gate.ncu):
        return result
    found, remarks = candidate_signatures(run)
    results = []
    for each in result.workloads:
        baseline = plan.baselines[each.name]
        archived = baseline.signatures.get(each.name) if baseline.phase == plan.phase else None
        results.append(verdict.with_ncu_lines(each, ncu.evaluate(lines, found.get(each.name), archived)))
    return replace(result, workloads=results, notes=result.notes + remarks, **verdict.overall(results))


def candidate_signatures(run: PlanRun) -> tuple[dict[str, ncu.Signature], list[str]]:
    plan = run.plan
    everywhere = {each.name: plan.sides[0].implementation for each in plan.workloads}
    return signatures.take_signatures(
        plan.context, plan.workloads, everywhere, plan.phase, run.result.sides[0].readings
    )
