"""List every kind of request, and read requests and results from a job's files."""

from typing import cast, get_args

from . import codec, version_1
from .caches import CacheMachineRequest, LoadCacheRequest, WarmupRequest
from .doctor import DiagnoseRequest, InstallRequest, LocateRequest
from .gate import GateRequest, GateResult, WatchRequest
from .requests import Failure, MeasureRequest, MeasureResult, ProbeRequest, ProfileRequest
from .training import CaptureRequest, StepRequest

AnyRequest = (
    ProbeRequest
    | MeasureRequest
    | ProfileRequest
    | WatchRequest
    | GateRequest
    | DiagnoseRequest
    | LocateRequest
    | InstallRequest
    | CacheMachineRequest
    | LoadCacheRequest
    | WarmupRequest
    | CaptureRequest
    | StepRequest
)
_REQUESTS = {kind.task: kind for kind in get_args(AnyRequest)}


def decode_request(data: object) -> AnyRequest:
    return cast(AnyRequest, codec.decode_as(AnyRequest, version_1.upgrade_request(data)))


def decode_result(task: str, data: object) -> object:
    """A `Failure`, or the `R` that the task's `Request[R]` names."""
    (kind,) = get_args(_REQUESTS[task].__orig_bases__[0])
    return codec.decode_as(Failure | kind, version_1.upgrade_result(data))


def ended_early(result: object) -> bool:
    """Whether a failure of any kind kept the job from doing all its work."""
    if isinstance(result, GateResult):
        return any(side.finding for side in result.sides)
    return isinstance(result, Failure) or (isinstance(result, MeasureResult) and result.wrong is not None)
