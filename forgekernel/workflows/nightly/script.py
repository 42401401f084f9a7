"""Run one bench script or training step of the nightly's list, and add its result to its record."""

import dataclasses

import msgspec
from msgspec.structs import replace

from forgekernel import verdict
from forgekernel.nightly.plan import Entry
from forgekernel.nightly.records import GateRun
from forgekernel.nightly.sources import digest_of_imports
from forgekernel.results import Result
from forgekernel.workflows.common import recording
from forgekernel.workflows.common.context import Context, Host
from forgekernel.workflows.gate.script_gate import compare_script
from forgekernel.workflows.nightly.gate import without_threshold
from forgekernel.workflows.training.step import run_step


def _compared(context: Context, entry: Entry, threshold: float) -> Result:
    if entry.script:
        return compare_script(context, entry.script, entry.shape, None, threshold)
    assert entry.step is not None
    host = Host(dataclasses.replace(context.options, workspace=context.workspace.root))
    step, least_pairs = entry.step, verdict.PAIRS_FOR_A_NARROW_INTERVAL
    result = run_step(host, step.command, step.replacements, threshold, step.seconds, least_pairs)
    # A night is stored with the keys of `gate` only.
    plain = msgspec.convert(msgspec.to_builtins(result), Result)
    return replace(plain, source_hash=digest_of_imports(context.workspace, entry.files)[:12])


def with_another_comparison(context: Context, entry: Entry, run: GateRun, night: str) -> GateRun:
    """Every point of a script is measured again in a confirmation."""
    result = _compared(context, entry, run.min_speedup or verdict.NO_THRESHOLD)
    result = without_threshold(result) if run.min_speedup is None else result
    backend = run.backend if entry.pinned else None
    points = recording.points_of(context, result, night, {}, source="nightly", candidate=run.candidate, backend=backend)
    return replace(
        run,
        workloads=[each.name for each in result.workloads],
        results=[*run.results, result],
        points=run.points + points,
        notes=run.notes or result.notes,
    )
