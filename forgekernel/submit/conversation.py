"""Send requests to a long-lived job, such as that of `watch`, and receive its replies."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Self

from forgekernel.errors import ForgeError
from forgekernel.submit import outcomes, specs
from forgekernel.submit.host import Host
from forgekernel.submit.interface import Outcome, Progress, WorkerJob
from forgekernel.submit.shipping import Shipper
from forgekernel.worker.protocol.agent import JobState
from forgekernel.worker.protocol.gate import GateRequest, WatchReply
from forgekernel.worker.protocol.jobs import Origin

_LOOK_S = 0.25


class Exchange:
    def __init__(
        self, job_id: str, job: WorkerJob, host: Host, progress: Progress, finish: Callable[[JobState], Outcome]
    ) -> None:
        self.job_id = job_id
        self.origin: Origin | None = None
        self._host, self._progress, self._finish = host, progress, finish
        self._shipper = Shipper(host) if host.ships(job) else None
        self._named = specs.files_in(job.request)
        self._sent = self._received = 0
        self._outcome: Outcome | None = None
        self._left = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._renew_lease, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._left.set()

    def _renew_lease(self) -> None:
        """If this fails for long the job ends, and `receive` says so."""
        while not self._left.wait(specs.LEASE_S / 9):
            with contextlib.suppress(OSError, ForgeError):
                self._host.agent.renew(self.job_id)

    def send(self, request: GateRequest) -> None:
        with outcomes.typed_errors(self._host):
            if self._shipper:
                self._named |= specs.files_in(request)
                tree = self._shipper.ship([self.job_id], self._named, self._progress, alone=True)[self.job_id]
                request = specs.in_tree(request, tree)
            self._host.agent.post(self.job_id, self._sent, request)
        self._sent += 1

    def receive(self, wait_s: float) -> WatchReply | Outcome | None:
        deadline = time.monotonic() + wait_s
        with outcomes.typed_errors(self._host):
            while self._outcome is None:
                left_s = max(0.0, deadline - time.monotonic())
                state = self._host.look([self.job_id], min(left_s, _LOOK_S), self._received)[self.job_id]
                self.origin = outcomes.origin_of(state)
                if state.reply is not None:
                    self._received += 1
                    reply = outcomes.with_client_paths(state.reply, self._host, state)
                    return self._host.redactor.hide_in_message(reply)
                if state.end:
                    self._outcome = self._finish(state)
                    break
                self._progress(outcomes.stage_of(state))
                if time.monotonic() >= deadline:
                    break
        return self._outcome
