"""Run plans: turn each into a request for the worker, send it through the backend, and read what comes back."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from forgekernel.submit import Origin, Outcome, WorkerJob
from forgekernel.worker.protocol.gate import GateRequest, GateResult
from forgekernel.workflows.common.context import Options
from forgekernel.workflows.gate.plan import GatePlan


@dataclass(frozen=True)
class PlanRun:
    """A plan, and what its job measured. A job that is collected later ran with the seed that it was sent with."""

    plan: GatePlan
    result: GateResult
    job: str
    origin: Origin
    seed: int
    seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class OptionsWithRunner(Options):
    """For a caller that keeps a job running, and sends it each plan."""

    run: Callable[[GatePlan], PlanRun]


def run_plan(plan: GatePlan, label: str) -> PlanRun:
    """`label` starts each line of progress."""
    if isinstance(plan.context.options, OptionsWithRunner):
        return plan.context.options.run(plan)
    runs = []
    run_plans([plan], label, lambda _, read: runs.append(read()))
    return runs[0]


def run_plans(plans: Sequence[GatePlan], label: str, finished: Callable[[int, Callable[[], PlanRun]], None]) -> None:
    """Run plans that share a backend, as many at once as it allows.

    As each job ends, `finished` gets the place of its plan and a function that returns its run or raises its failure.
    """
    context = plans[0].context
    requests = [request_for(plan) for plan in plans]
    if len(plans) == 1:
        label = context.with_estimate(label, _kind_of(plans[0]), plans[0].workloads)
    context.progress(label)
    context.backend.run_all(
        [WorkerJob(request, context.options.timeout_s) for request in requests],
        lambda stage: context.progress(f"{label}: {stage}"),
        lambda place, outcome: finished(place, functools.partial(_read, plans[place], requests[place], outcome)),
    )


def request_for(plan: GatePlan) -> GateRequest:
    """`watch` sends this to the job that it keeps running, where the other commands start a job for it."""
    return GateRequest(
        **plan.context.card_fields(plan.workloads, plan.seed),
        sides=plan.sides,
        phase=plan.phase,
        checks=plan.context.card.checks_for(plan.workloads),
        targets=plan.targets,
        thresholds=plan.thresholds,
        quick=plan.quick,
        scenarios=plan.scenarios,
    )


def _read(plan: GatePlan, request: GateRequest, outcome: Outcome) -> PlanRun:
    plan.context.note_duration(request, outcome, _kind_of(plan))
    result = plan.context.result_of(request, outcome)
    assert outcome.origin is not None and outcome.seed is not None
    return PlanRun(plan, result, outcome.job_id, outcome.origin, outcome.seed, outcome.seconds)


def _kind_of(plan: GatePlan) -> str:
    """The name under which `--dry-run` looks up how long such a job takes."""
    if plan.thresholds is None:
        return "check"
    if not plan.targets:
        return comparison_kind(len(plan.sides))
    return "sustained" if plan.thresholds.sustained_sampling else "gate"


def comparison_kind(sides: int) -> str:
    return f"compare {sides}"
