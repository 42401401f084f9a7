"""Profile one warmed step of each workload with Nsight Compute, or fall back on CUPTI's kernel table."""

from collections.abc import Mapping, Sequence

from forgekernel import ncu
from forgekernel.cards import Implementation, Workload
from forgekernel.errors import JobFailed, NoMeasurementError
from forgekernel.worker.protocol.measurements import RawReading
from forgekernel.worker.protocol.requests import ProfileRequest
from forgekernel.worker.windows.timeline import is_marker
from forgekernel.workflows.common.context import Context, new_seed, with_retries


def from_cupti(readings: Mapping[str, RawReading]) -> dict[str, ncu.Signature]:
    return {name: ncu.signature_from_times(each.kernel_times) for name, each in readings.items() if each.kernel_times}


def take_signatures(
    context: Context,
    workloads: Sequence[Workload],
    implementations: Mapping[str, Implementation],
    phase: str,
    readings: Mapping[str, RawReading],
) -> tuple[dict[str, ncu.Signature], list[str]]:
    """The signatures by workload. If ncu fails they come from `readings`, and a note says so."""
    if workloads[0].device == "cpu":
        return {}, []

    def attempt() -> dict[str, ncu.Signature]:
        request = ProfileRequest(
            **context.card_fields(workloads, new_seed()),
            implementations=dict(implementations),
            phase=phase,
            metrics=list(ncu.METRICS),
        )
        result = context.result_of(request, context.run_request(request, "signatures"))
        report = result.report.encode()
        if result.exit_code and b"ERR_NVGPUCTRPERM" not in report:
            raise JobFailed(f"ncu exited with status {result.exit_code}. {result.report[-300:]} {result.log[-300:]}")
        steps = split_at_markers(ncu.read_launches(report))
        if len(steps) != len(workloads):
            raise JobFailed(f"ncu reported {len(steps)} whole steps of {len(workloads)}.")
        return {workload.name: ncu.signature_of(step) for workload, step in zip(workloads, steps, strict=True)}

    try:
        return with_retries(attempt)[0], []
    except NoMeasurementError as error:
        if isinstance(error, JobFailed) and error.ends_command:
            raise
        return from_cupti(readings), [f"The signatures are CUPTI's kernel tables, without counters. {error}"]


def split_at_markers(launches: Sequence[ncu.Launch]) -> list[list[ncu.Launch]]:
    """Launches after the last marker belong to a step that did not end."""
    steps: list[list[ncu.Launch]] = [[]]
    for launch in launches:
        if is_marker(launch.name):
            steps.append([])
        else:
            steps[-1].append(launch)
    return steps[:-1]
