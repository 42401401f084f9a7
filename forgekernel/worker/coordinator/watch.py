"""The job behind `watch`. The judge and the references stay, and each order tries the candidate in a spare process."""

import contextlib
import functools
import time
from pathlib import Path

from ..hardware import locks
from ..progress import report_progress
from ..protocol.findings import Json
from ..protocol.messages import TO_CLIENT, TO_JOB, Letters
from . import gate
from . import quick_check as first_look
from .session import Session, Side

# One for the next save, and one for the confirmation that may come before it.
_SPARES = 2
_POLL_S = 0.01


class _Superseded(Exception):
    """A newer order is waiting."""


def serve(request: Json, folder: Path) -> Json:
    """Never returns: the client ends the job."""
    orders, answers = Letters(folder, TO_JOB), Letters(folder, TO_CLIENT)

    def interrupt() -> None:
        if orders.waiting():
            raise _Superseded

    # Between saves the GPU is left to other jobs.
    turn = functools.partial(locks.held, request["gpu_uuid"], functools.partial(report_progress, folder))
    with contextlib.ExitStack() as stack:
        with turn():
            session = stack.enter_context(Session(request, folder))
            references = _prepare(session)
        session.limits.interrupt = interrupt
        while True:
            with turn():
                while order := orders.take():
                    answers.post(_attempt(session, references, order))
                    session.begin({})
                    session.keep_spares(_SPARES)
                    with contextlib.suppress(_Superseded):
                        session.await_spares()
                        session.judge.call("release")
            session.progress("waiting for a save")
            while not orders.waiting():
                time.sleep(_POLL_S)


def _prepare(session: Session) -> dict[str, Side]:
    references = gate.start_references(session)
    session.keep_spares(_SPARES + 1)
    for workload in session.request["workloads"]:
        name = session.request["targets"][workload["name"]]["name"]
        session.progress(f"{workload['name']}: warming {name}")
        session.open(workload)
        references[name].open()
        references[name].first_step(session.seeds("warm")[0], session.request["phase"])
    session.await_spares()
    return references


def _attempt(session: Session, references: dict[str, Side], order: Json) -> Json:
    """The outcome is None if a newer order cut it short."""
    session.begin(order)
    procedure = gate.whole_trial if order["whole"] else first_look.look
    answer: Json = {"outcome": None, "sources": {}, "absent": [], "compile_s": 0.0}
    with contextlib.suppress(_Superseded):
        session.limits.interrupt()
        candidate = Side(session, order["candidate"])
        try:
            answer["outcome"] = gate.carry_out(procedure, session, candidate, references)
        finally:
            answer["sources"], answer["absent"] = candidate.sources()
            answer["compile_s"] = candidate.compile_s
            candidate.discard()
    return answer
