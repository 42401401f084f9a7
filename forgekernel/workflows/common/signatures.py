"""Profile one warmed step of each workload with Nsight Compute, or fall back on CUPTI's kernel table."""

from collections.abc import Mapping, Sequence
from typing import Any

from forgekernel import ncu
from forgekernel.cards import Implementation, Workload
from forgekernel.errors import JobFailed, NoMeasurementError
from forgekernel.worker.windows.timeline import is_marker
from forgekernel.workflows.common.context import Context, new_seed, with_retries

KernelTimes = Sequence[Any]


def from_cupti(kernel_times: Mapping[str, KernelTimes | None]) -> dict[str, ncu.Signature]:
    return {name: ncu.signature_from_times(rows) for name, rows in kernel_times.items() if rows}


def take_signatures(
    context: Context,
    workloads: Sequence[Workload],
    implementations: Mapping[str, Implementation],
    phase: str,
    kernel_times: Mapping[str, KernelTimes | None],
) -> tuple[dict[str, ncu.Signature], list[str]]:
    """The signatures by workload, and a note if they have no counters."""
    if workloads[0].device == "cpu":
        return {}, []

    def attempt() -> dict[str, ncu.Signature]:
        _, result = context.run_worker(
            "profile",
            workloads,
            "signatures",
            implementations=implementations,
            phase=phase,
            seed=new_seed(),
            metrics=ncu.METRICS,
        )
        report = result["report"].encode()
        if result["exit_code"] and b"ERR_NVGPUCTRPERM" not in report:
            raise JobFailed(
                f"ncu exited with status {result['exit_code']}. {result['report'][-300:]} {result['log'][-300:]}"
            )
        steps = split_at_markers(ncu.read_launches(report))
        if len(steps) != len(workloads):
            raise JobFailed(f"ncu reported {len(steps)} whole steps of {len(workloads)}.")
        return {workload.name: ncu.signature_of(step) for workload, step in zip(workloads, steps, strict=True)}

    try:
        return with_retries(attempt)[0], []
    except NoMeasurementError as error:
        if isinstance(error, JobFailed) and error.ends_command:
            raise
        return from_cupti(kernel_times), [f"The signatures are CUPTI's kernel tables, without counters. {error}"]


def split_at_markers(launches: Sequence[ncu.Launch]) -> list[list[ncu.Launch]]:
    """Launches after the last marker belong to a step that did not end."""
    steps: list[list[ncu.Launch]] = [[]]
    for launch in launches:
        if is_marker(launch.name):
            steps.append([])
        else:
            steps[-1].append(launch)
    return steps[:-1]
