"""Run the main loop of a runner or the checker: read a request, carry it out, and reply.

Requests and replies have pipes of their own. Whatever the implementation prints goes to a log, and is never parsed.
"""

import faulthandler
import json
import os
import signal
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from ..protocol import codec, rpc
from ..protocol.findings import Finding, it_raised
from ..protocol.runtime import CheckerCalls, MissingWindow, NumberedCall, Reply, RunnerCalls
from . import guard
from .checker import Checker
from .runner import Runner

_WORKER_FOLDER = str(Path(__file__).resolve().parent.parent)
_OF_THE_MACHINE = (MemoryError, OSError, torch.OutOfMemoryError, torch.AcceleratorError)
_OF_A_PATH = (FileNotFoundError, IsADirectoryError, NotADirectoryError)


def main(role: str, requests_fd: int, replies_fd: int) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    for descriptor in (requests_fd, replies_fd):
        os.set_inheritable(descriptor, False)
    # These are held as locals, where an implementation cannot replace them by name.
    dumps, loads, encode, decode = json.dumps, json.loads, codec.encode, codec.decode
    handle = _checker() if role == "checker" else _runner()
    with os.fdopen(requests_fd) as requests, os.fdopen(replies_fd, "w") as replies:
        for line in requests:
            request = decode(NumberedCall, loads(line))
            try:
                reply = Reply(request.id, handle(request.call))
            except BaseException as error:  # `sys.exit` in an implementation is a failure like any other
                finding = (error if isinstance(error, Finding) else _crash(error)).record
                if role == "checker" and (isinstance(error, _OF_A_PATH) or not isinstance(error, _OF_THE_MACHINE)):
                    finding = replace(finding, verdict="card")
                reply = Reply(request.id, finding=finding)
            print(dumps(encode(reply)), file=replies, flush=True)


def _checker() -> Callable[[rpc.Call], object]:
    checker = Checker()
    return lambda call: rpc.dispatch(CheckerCalls, checker, call)


def _runner() -> Callable[[rpc.Call], object]:
    """After each request, see that the implementation has left the harness and the device as they were."""
    runner = Runner()
    checks: list[Callable[[], None]] = []

    def handle(call: rpc.Call) -> object:
        value = rpc.dispatch(RunnerCalls, runner, call)
        # The first request is `start`, which comes before the implementation is imported.
        if not checks:
            checks.extend([guard.watch(runner.op), runner.device.check_state])
        # After a failed capture the process is about to be replaced, and its CUDA state means nothing.
        if not (isinstance(value, MissingWindow) and value.restart):
            for check in checks:
                check()
        return value

    return handle


def _crash(error: BaseException) -> Finding:
    report = traceback.TracebackException.from_exception(error)
    theirs = [frame for frame in report.stack if not frame.filename.startswith((_WORKER_FOLDER, "<frozen"))]
    report.stack = traceback.StackSummary.from_list(theirs)
    has_place = theirs or isinstance(error, SyntaxError)
    text = "".join(report.format())[-8000:] if has_place else ""
    out_of_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return Finding("error", it_raised(error), traceback=text, out_of_memory=out_of_memory)
