"""The main loop of a subject or the judge: read an order, carry it out, answer.

Orders and answers have pipes of their own. Whatever the implementation prints goes to a log, and is never parsed.
"""

import faulthandler
import json
import os
import signal
import traceback
from collections.abc import Callable
from pathlib import Path

import torch

from ..protocol.findings import Finding, Json, it_raised
from . import guard
from .checker import Judge
from .runner import Subject

_WORKER_FOLDER = str(Path(__file__).resolve().parent.parent)
_OF_THE_MACHINE = (MemoryError, OSError, torch.OutOfMemoryError, torch.AcceleratorError)
_OF_A_PATH = (FileNotFoundError, IsADirectoryError, NotADirectoryError)


def main(role: str, orders_fd: int, answers_fd: int) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    for descriptor in (orders_fd, answers_fd):
        os.set_inheritable(descriptor, False)
    # Held as locals, where an implementation cannot replace them by name.
    encode, decode = json.dumps, json.loads
    checks: list[Callable[[], None]] = []
    with os.fdopen(orders_fd) as orders, os.fdopen(answers_fd, "w") as answers:
        for line in orders:
            order = decode(line)
            answer: Json = {"id": order["id"], "value": None}
            try:
                if order["name"] == "start" and role == "judge":
                    worker: Judge | Subject = Judge(**order["arguments"])
                elif order["name"] == "start":
                    worker = Subject(**order["arguments"])
                    checks = [guard.watch(worker.op), worker.device.check_state]
                else:
                    answer["value"] = getattr(worker, order["name"])(**order["arguments"])
                # After a failed capture the process is about to be replaced, and its CUDA state means nothing.
                if not (order["name"] == "graph" and answer["value"].get("restart")):
                    for check in checks:
                        check()
            except BaseException as error:  # `sys.exit` in an implementation is a failure like any other
                finding = error if isinstance(error, Finding) else _crash(error)
                if role == "judge" and (isinstance(error, _OF_A_PATH) or not isinstance(error, _OF_THE_MACHINE)):
                    finding.verdict = "card"
                answer["finding"] = finding.to_json()
            print(encode(answer), file=answers, flush=True)


def _crash(error: BaseException) -> Finding:
    report = traceback.TracebackException.from_exception(error)
    theirs = [frame for frame in report.stack if not frame.filename.startswith((_WORKER_FOLDER, "<frozen"))]
    report.stack = traceback.StackSummary.from_list(theirs)
    has_place = theirs or isinstance(error, SyntaxError)
    return Finding("error", it_raised(error), traceback="".join(report.format())[-8000:] if has_place else "")
