"""`check`: a candidate's numbers and integrity. A gate is the same job with a comparison added."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from forgekernel.cards import Implementation, Workload, preflight
from forgekernel.results import Check, Result, TensorError, WorkloadResult
from forgekernel.workflows.common.context import Context, Options, new_seed
from forgekernel.workflows.common.readings import reading_from, reading_notes


@dataclass(frozen=True)
class Trial:
    # As `check` reports it.
    result: Result
    comparisons: dict[str, Any]
    kernel_times: dict[str, Any]
    # Of the candidate and of each reference that ran: its `source_hash`, and its `versions` if it lived to tell.
    sides: dict[str, Any] = field(default_factory=dict)


def check(
    op: str,
    candidate: Path | str,
    *,
    workloads: Sequence[str] = (),
    phase: str | None = None,
    seed: int | None = None,
    options: Options | None = None,
) -> Result:
    """Check `FILE` or `FILE:FUNCTION` against the oracle and the rules of fair timing."""
    context = Context(op, options)
    phase = context.card.checked_phase(phase or context.card.phase)
    return run_trial(context, candidate, context.workloads(workloads), phase, seed).result


def run_trial(
    context: Context,
    candidate: Path | str,
    workloads: Sequence[Workload],
    phase: str,
    seed: int | None,
    **extra: Any,
) -> Trial:
    """`extra` goes into the worker's request."""
    seed = new_seed() if seed is None else seed
    implementation = Implementation.at(candidate, Path.cwd())
    request = trial_request(context, workloads, phase, seed) | {"candidate": implementation} | extra
    job, outcome = context.run_worker("trial", workloads, Path(implementation.file).name, **request)
    return trial_from(context, outcome, implementation, candidate, workloads, phase, seed, job)


def trial_request(context: Context, workloads: Sequence[Workload], phase: str, seed: int) -> dict[str, Any]:
    return {"phase": phase, "seed": seed, "targets": {}, "checks": context.card.checks_for(workloads)}


def trial_from(
    context: Context,
    outcome: dict[str, Any],
    implementation: Implementation,
    candidate: Path | str,
    workloads: Sequence[Workload],
    phase: str,
    seed: int,
    job: str,
) -> Trial:
    """`candidate` is the name that the result gives the implementation."""
    outcome = preflight.with_hint(context.card, implementation, outcome)
    environment = context.environment(workloads[0].device)
    checks = msgspec.convert(outcome["checks"], list[Check])
    common: dict[str, Any] = {
        "op": context.operator.name,
        "candidate": str(candidate),
        "phase": phase,
        "hardware": environment.hardware,
        "device": environment.device,
        # A job that is collected later ran with the seed that it was sent with.
        "seed": outcome.get("seed", seed),
        "job": job,
        "source_hash": outcome["sides"]["candidate"]["source_hash"],
        **outcome["origin"],
        "checks": checks,
    }
    if outcome["finding"]:
        return Trial(_failed(outcome["finding"], outcome["failed_on"], workloads, common), {}, {})
    readings = {name: reading_from(each, environment.hardware) for name, each in outcome["readings"].items()}
    results = [
        WorkloadResult(
            name=name, passed=True, verdict="correct", sentence=_margin(name, checks), reading=readings.get(name)
        )
        for name in (each.name for each in workloads)
    ]
    result = Result(
        passed=True,
        verdict="correct",
        reasons=[each.sentence for each in results],
        workloads=results,
        notes=reading_notes(list(readings.values()), outcome["foreign_processes"]),
        **common,
    )
    kernel_times = {name: each["kernel_times"] for name, each in outcome["readings"].items()}
    return Trial(result, outcome["comparisons"], kernel_times, outcome["sides"])


def _belongs(check_name: str | None, workload: str) -> bool:
    """A failure outside any workload, as at import, belongs to all."""
    return check_name in (None, workload) or str(check_name).startswith(f"{workload}/")


def _margin(workload: str, checks: list[Check]) -> str:
    errors = [error for check in checks if _belongs(check.name, workload) for error in check.errors]
    nearest = max(errors, key=lambda error: (error.error or 0) / error.limit)
    return (
        f"{workload}: correct; the error nearest its limit is {nearest.error:.1e} against {nearest.limit:.1e} "
        f"({nearest.tensor}, by {nearest.measure})."
    )


def _failed(
    finding: dict[str, Any], place: str | None, workloads: Sequence[Workload], common: dict[str, Any]
) -> Result:
    reasons = [f"{place}: {reason}" if place else reason for reason in finding["reasons"]]
    if place:
        reasons.append(f"Repeat it with --seed {common['seed']}.")
    results = [
        WorkloadResult(name=each.name, passed=False, verdict=finding["verdict"], sentence=" ".join(reasons))
        if _belongs(place, each.name)
        else WorkloadResult(name=each.name, passed=False, verdict=None, sentence=f"{each.name}: not finished.")
        for each in workloads
    ]
    return Result(
        passed=False,
        verdict=finding["verdict"],
        reasons=reasons,
        workloads=results,
        mismatches=msgspec.convert(finding["mismatches"], list[TensorError]),
        traceback=finding["traceback"] or None,
        **common,
    )
