"""Turn a job that has failed into the error, and so the exit status, that its user gets."""

from typing import TypeVar, cast

from forgekernel.errors import ForgeError, JobFailed, RefusedError, UsageError
from forgekernel.submit import Outcome
from forgekernel.worker.protocol.requests import Failure, Request

R = TypeVar("R")

_REMEDIES = {
    "disk_full": "Free some; `forge jobs prune` removes old jobs.",
    "other_machine": "Nothing was measured. Run the command again, and if the nodes differ, set `constraint`.",
}


def message_of(outcome: Outcome) -> str:
    tries = f", and has been sent {outcome.attempts} times" if outcome.attempts > 1 else ""
    remedy = _REMEDIES.get(outcome.kind or "", "")
    return f"The job {outcome.failure}{tries}. {remedy}".rstrip() + f"\n{outcome.stderr_tail}".rstrip()


def error_of(outcome: Outcome, backend: str) -> ForgeError:
    message = message_of(outcome)
    if outcome.kind == "misconfigured":
        return UsageError(f"The backend {backend}: {message[0].lower()}{message[1:]}")
    if outcome.kind == "other_machine":
        return RefusedError(message)
    return JobFailed(message, retryable=outcome.retryable, kind=outcome.kind)


def of_the_driver(fault: str) -> str:
    remedy = "See what nvidia-smi says, or hide the GPU with an empty CUDA_VISIBLE_DEVICES to measure on the CPU."
    return f"The GPU's driver does not work: {fault}. {remedy}"


def result_of(request: Request[R], outcome: Outcome, backend: str) -> R:
    """The result of the request's job, unless the job or the worker failed."""
    if outcome.result is None:
        raise error_of(outcome, backend)
    if isinstance(failure := outcome.result, Failure):
        if failure.refused:
            raise RefusedError(failure.failure)
        raise JobFailed(failure.failure, retryable=failure.retryable)
    # The backend decoded it as the type that the request names.
    return cast(R, outcome.result)
