"""`gate FILE`: check a candidate, then compare it with each workload's target."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from forgekernel import ncu, verdict
from forgekernel.cards import Implementation
from forgekernel.results import Result
from forgekernel.workflows.common import signatures
from forgekernel.workflows.common.context import Context, Options
from forgekernel.workflows.common.recording import record_gate
from forgekernel.workflows.gate import versions as rivals
from forgekernel.workflows.gate.engine import Trial, run_trial
from forgekernel.workflows.gate.plan import Terms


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
    options: Options | None = None,
) -> Result:
    """Gate `FILE` or `FILE:FUNCTION`. With no baseline yet, one is measured and archived first.

    With `against` or `against_python` the target is the same file: as that commit has it, or in that interpreter.
    """
    context = Context(op, options)
    implementation = Implementation.at(candidate, Path.cwd())
    with contextlib.ExitStack() as stack:
        rival = None
        if against is not None or against_python is not None:
            rivals.require_live(frozen=frozen)
            rival = stack.enter_context(rivals.itself(context, implementation, against, against_python))
        terms = Terms.settle(context, workloads, min_speedup, phase, frozen=frozen, regimes=[regime], rival=rival)
        trial = run_trial(context, candidate, terms.workloads, terms.phase, seed, **terms.request)
    result = terms.judge(trial, regime)
    result = replace(result, notes=terms.notes + result.notes)
    if trial.result.passed and rival:
        result = replace(result, notes=result.notes + rivals.notes(trial, other_python=against_python is not None))
    elif trial.result.passed:
        result = with_ncu_lines(context, implementation, terms, trial, result)
        if frozen:
            bias = "Compared with the archive alone, whose fastest-of-N time is biased in the reference's favour."
            result = replace(result, notes=[*result.notes, bias])
    return record_gate(context, result, implementation, frozen=frozen, rival=rival.name if rival else None)


def with_ncu_lines(context: Context, candidate: Implementation, terms: Terms, trial: Trial, result: Result) -> Result:
    if not (lines := context.card.file.gate.ncu):
        return result
    everywhere = dict.fromkeys(terms.baselines, candidate)
    found, remarks = signatures.take_signatures(context, terms.workloads, everywhere, terms.phase, trial.kernel_times)
    results = []
    for each in result.workloads:
        baseline = terms.baselines[each.name]
        archived = baseline.signatures.get(each.name) if baseline.phase == terms.phase else None
        results.append(verdict.with_ncu_lines(each, ncu.evaluate(lines, found.get(each.name), archived)))
    return replace(result, workloads=results, notes=result.notes + remarks, **verdict.overall(results))
