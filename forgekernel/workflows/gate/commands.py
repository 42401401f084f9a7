"""Check one candidate, or gate it against each workload's target."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from forgekernel.cards import Workload
from forgekernel.results import Result
from forgekernel.workflows.common.context import Context, Options
from forgekernel.workflows.common.recording import record_gate
from forgekernel.workflows.gate import options as card_options
from forgekernel.workflows.gate import versions
from forgekernel.workflows.gate.engine import PlanRun, run_plan
from forgekernel.workflows.gate.plan import candidate_at, plan_check, plan_gate
from forgekernel.workflows.gate.verdicts import check_result, gate_result, with_ncu_lines

_FROZEN_BIAS = "It was compared with the archive alone, whose fastest-of-N time is biased in the reference's favour."


def check(
    op: str,
    candidate: Path | str,
    *,
    workloads: Sequence[str] = (),
    phase: str | None = None,
    seed: int | None = None,
    thorough: bool = False,
    waive: Sequence[str] = (),
    options: Options | None = None,
) -> Result:
    """Check `FILE` or `FILE:FUNCTION` against the oracle and the rules of fair timing."""
    context = Context(op, options)
    selected, side = context.workloads(workloads), candidate_at(candidate)
    plan = plan_check(context, [side], selected, phase, seed, thorough=thorough, waive=waive)
    result = check_result(run_plan(plan, Path(side.name).name))
    if more := card_options.workloads_to_time(context.card, selected, result):
        plan = plan_check(context, [side], more, phase, result.seed, thorough=thorough, waive=waive)
        result = card_options.combined(result, check_result(run_plan(plan, Path(side.name).name)))
    return result


def gate(
    op: str,
    candidate: Path | str,
    *,
    workloads: Sequence[str] = (),
    min_speedup: float | None = None,
    phase: str | None = None,
    frozen: bool = False,
    seed: int | None = None,
    regime: str = "burst",
    against: str | None = None,
    against_python: str | None = None,
    thorough: bool = False,
    waive: Sequence[str] = (),
    options: Options | None = None,
) -> Result:
    """Gate `FILE` or `FILE:FUNCTION`. With no baseline yet, one is measured and archived first.

    With `against` or `against_python` the target is the same file: as that commit has it, or in that interpreter.
    """
    context, side, target = Context(op, options), candidate_at(candidate), None

    def gate_on(selected: list[Workload], seed: int | None) -> Result:
        plan = plan_check(context, [side], selected, phase, seed, thorough=thorough, waive=waive)
        plan = plan_gate(plan, min_speedup, regimes=[regime], frozen=frozen, target=target)
        return _result_of(run_plan(plan, Path(side.name).name), regime, frozen=frozen)

    with contextlib.ExitStack() as stack:
        if against is not None or against_python is not None:
            versions.require_live(frozen=frozen)
            target = stack.enter_context(versions.other_version(context, side.implementation, against, against_python))
        result = gate_on(selected := context.workloads(workloads), seed)
    # Another version of the kernel may lack an option, and a frozen gate cannot measure an option's baseline.
    if not (target or frozen) and (more := card_options.workloads_to_time(context.card, selected, result)):
        result = card_options.combined(result, gate_on(more, result.seed))
    return record_gate(context, result, side.implementation, frozen=frozen, against=target.name if target else None)


def _result_of(run: PlanRun, regime: str, *, frozen: bool) -> Result:
    result = gate_result(run, regime)
    result = replace(result, notes=run.plan.notes + result.notes)
    if run.result.sides[0].finding:
        return result
    if not run.plan.baselines:
        return replace(result, notes=result.notes + versions.notes(run))
    result = with_ncu_lines(run, result)
    return replace(result, notes=[*result.notes, _FROZEN_BIAS]) if frozen else result
