"""Profile a candidate with Nsight Compute, and compare its signature with the baseline's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from forgekernel import ncu
from forgekernel.archive.records import fastest
from forgekernel.cards import Workload
from forgekernel.errors import ForgeError, NoMeasurementError, RefusedError, UsageError
from forgekernel.results import Profile, WorkloadProfile
from forgekernel.workflows.common import lookup
from forgekernel.workflows.common.context import Context, Options
from forgekernel.workflows.gate.engine import run_plan
from forgekernel.workflows.gate.plan import candidate_at, plan_check
from forgekernel.workflows.gate.targets import find_baselines
from forgekernel.workflows.gate.verdicts import candidate_signatures, check_result


def profile(
    op: str, candidate: Path | str | None = None, *, workloads: Sequence[str] = (), options: Options | None = None
) -> Profile:
    """Without a candidate, the archived signatures alone."""
    context = Context(op, options)
    if candidate is None:
        return _archived(context, workloads)
    side = candidate_at(candidate)
    selected, phase = context.workloads(workloads), context.card.phase
    require_gpu(selected)
    baselines, notes = find_baselines(context, selected, measure=True)
    # Counters of a kernel that skips work would mislead, and the check yields CUPTI's table in case ncu fails.
    plan = replace(plan_check(context, [side], selected, phase, None), scenarios=None)
    run = run_plan(plan, Path(side.name).name)
    if not (checked := check_result(run)).passed:
        failure = NoMeasurementError if checked.verdict == "error" else ForgeError
        lines = [f"{candidate} was not profiled: it fails `check`.", *checked.reasons, checked.traceback or ""]
        raise failure("\n".join(lines).strip())
    found, remarks = candidate_signatures(run)
    profiles = []
    for name, baseline in baselines.items():
        ours, theirs = found.get(name), baseline.signatures.get(name) if baseline.phase == phase else None
        sentences = ["There are not two signatures to compare."]
        if ours and theirs:
            sentences = ncu.differences(ours, theirs) or ["Nothing differs beyond noise."]
        profiles.append(
            WorkloadProfile(name, fastest(baseline.readings, name, phase).reference, theirs, ours, sentences)
        )
    return Profile(op, str(candidate), profiles, notes + remarks)


def require_gpu(selected: Sequence[Workload]) -> None:
    if selected[0].device == "cpu":
        raise UsageError("A signature describes GPU kernels, and these workloads run on the CPU. Use `gate` for them.")


def _archived(context: Context, workloads: Sequence[str]) -> Profile:
    profiles: dict[str, WorkloadProfile] = {}
    for entry in lookup.entries(context):
        baseline = entry.baseline
        for name, signature in baseline.signatures.items() if not entry.differences else ():
            reference = (
                fastest(baseline.readings, name, baseline.phase).reference if baseline.phase else baseline.ref_name
            )
            if name in workloads or not workloads:
                profiles.setdefault(name, WorkloadProfile(name, reference, signature, None, []))
    if lacking := [name for name in workloads if name not in profiles] or ([] if profiles else [context.operator.name]):
        raise RefusedError(
            f"This machine has no archived signature of {', '.join(lacking)}. `baseline` takes one on a GPU."
        )
    return Profile(context.operator.name, None, list(profiles.values()), [])
