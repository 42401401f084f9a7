"""Carry out the request in a job's folder, and write the result beside it."""

import json
from pathlib import Path
from typing import assert_never

from ..caches import Refusal
from ..caches import tasks as caches
from ..doctor import diagnosis, installing
from ..hardware import probe
from ..protocol import codec
from ..protocol.caches import CacheMachineRequest, LoadCacheRequest, WarmupRequest
from ..protocol.doctor import DiagnoseRequest, InstallRequest, LocateRequest
from ..protocol.findings import JobFailure
from ..protocol.gate import GateRequest, WatchRequest
from ..protocol.requests import Failure, MeasureRequest, ProbeRequest, ProfileRequest
from ..protocol.tasks import AnyRequest, decode_request
from ..protocol.training import CaptureRequest, StepRequest
from ..supervisor.folder import REQUEST, RESULT
from . import gate, nsight, references, training, watch


def main(name: str) -> None:
    folder = Path(name)
    request = decode_request(json.loads((folder / REQUEST).read_bytes()))
    if isinstance(request, GateRequest):
        (folder / REQUEST).unlink()  # Its seed would tell a candidate the inputs to come.
    try:
        caches.load_for_job(request)
        result = _carry_out(request, folder)
    except JobFailure as failure:
        result = Failure(str(failure), failure.retryable, failure.of_card)
    except Refusal as refusal:
        result = Failure(str(refusal), retryable=False, refused=True)
    codec.write(folder / RESULT, result)


def _carry_out(request: AnyRequest, folder: Path) -> object:
    match request:
        case ProbeRequest():
            return probe.describe(request.packages)
        case MeasureRequest():
            return references.measure(request, folder)
        case WatchRequest():
            return watch.serve(request, folder)
        case GateRequest():
            return gate.run(request, folder)
        case ProfileRequest():
            return nsight.profile(request, folder)
        case DiagnoseRequest():
            return diagnosis.diagnose(request, folder)
        case LocateRequest():
            return installing.locate(request)
        case InstallRequest():
            return installing.install(request, folder)
        case WarmupRequest():
            return caches.warm(request, folder)
        case LoadCacheRequest():
            return caches.load(request)
        case CacheMachineRequest():
            return caches.describe(request)
        case CaptureRequest() | StepRequest():
            return training.run(request, folder)
    assert_never(request)
