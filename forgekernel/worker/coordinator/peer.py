"""Send requests to one child process, and read its replies."""

import collections
import contextlib
import itertools
import os
import select
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from ..protocol import codec, rpc
from ..protocol.findings import Finding, Hung, Lost, job_failure
from ..protocol.runtime import NumberedCall, Reply
from .children import Child

_EXIT_LIMIT_S = 20.0
_POLL_S = 0.05
_numbers = itertools.count()
T = TypeVar("T")


@dataclass
class Limits:
    """Shared by all the peers of a job."""

    deadline: float
    # Raises if the work in hand is no longer wanted.
    interrupt: Callable[[], None] = lambda: None


class Peer(Generic[T]):
    """`trusted` names a process whose failure is raised as the job's, and not as a finding."""

    def __init__(self, interface: Callable[[], T], child: Child, limits: Limits, trusted: str | None) -> None:
        self._interface, self.child, self._limits, self._trusted = interface, child, limits, trusted
        self._pending: collections.deque[int] = collections.deque()
        self._unread = b""
        # Why a trusted process failed.
        self.failure: Finding | None = None

    def calls(self, limit_s: float | None = None) -> T:
        """Each call waits for its reply, until `limit_s` or the job's deadline."""

        def send(call: rpc.Call) -> object:
            self._limits.interrupt()
            self._post(call)
            return self.last_reply(limit_s)

        return rpc.proxy(self._interface, send)

    def without_waiting(self) -> T:
        """For calls that return nothing. The next call that waits raises if one of these has failed."""
        return rpc.proxy(self._interface, self._post)

    def _post(self, call: rpc.Call) -> None:
        self._pending.append(next(_numbers))
        with contextlib.suppress(BrokenPipeError):  # Reading the reply will tell how it died.
            os.write(self.child.requests, codec.dumps(NumberedCall(self._pending[-1], call)) + b"\n")

    def last_reply(self, limit_s: float | None = None) -> object:
        """Wait for every request that was sent."""
        value = None
        try:
            while self._pending:
                line = self._read_line(limit_s)
                value = _value_of(line, self._pending.popleft())
        except Finding as finding:
            if finding.record.verdict == "forge":
                raise job_failure("The kernel has no verdict, because forge's own code", finding) from None
            if self._trusted:
                self.failure = finding
                raise job_failure(self._trusted, finding) from None
            raise
        return value

    def _read_line(self, limit_s: float | None) -> bytes:
        start, deadline = time.monotonic(), self._limits.deadline
        end = min(deadline, start + limit_s) if limit_s else deadline
        while b"\n" not in self._unread:
            # A child of the process may hold the pipe open after the process itself has died.
            if select.select([self.child.replies], [], [], _POLL_S)[0]:
                if not (data := os.read(self.child.replies, 1 << 16)):
                    raise self._died()
                self._unread += data
            elif self.child.wait(0) is not None:
                raise self._died()
            elif not self._trusted:  # the others stay, and must be idle when the next work begins
                self._limits.interrupt()
            if b"\n" not in self._unread and time.monotonic() > end:
                silence = f"no answer for {time.monotonic() - start:.0f} s"
                if end < deadline:
                    raise self._hung(f"It hung: {silence}.")
                raise self._hung(
                    f"It hung or ran out of time, with {silence} at the limit. If it was compiling, raise --timeout."
                )
        line, _, self._unread = self._unread.partition(b"\n")
        return line

    def _died(self) -> Lost:
        code = self.child.wait(2)
        self.child.kill()
        code = -signal.SIGKILL if code is None else code
        how = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        return Lost("error", f"Its process {how} before the work was done.", traceback=self.child.log_tail())

    def _hung(self, reason: str) -> Lost:
        self.child.signal(signal.SIGUSR1)  # writes each thread's stack to the log
        time.sleep(0.3)
        self.child.kill()
        return Hung("error", reason, traceback=self.child.log_tail())

    def finish(self) -> None:
        """Let the process end by itself, and raise if it does not end well."""
        self.child.end_requests()
        code = self.child.wait(max(3.0, min(_EXIT_LIMIT_S, self._limits.deadline - time.monotonic())))
        if code is None:
            raise self._hung("It hung at exit, after its last step.")
        if code:
            raise Lost("error", f"Its process failed at exit, with status {code}.", traceback=self.child.log_tail())

    def kill(self) -> None:
        self.child.kill()


def _value_of(line: bytes, expected: int) -> object:
    try:
        reply = codec.loads(Reply, line)
    except ValueError:
        reply = None
    if reply is None or reply.id != expected:
        raise Finding("rejected", "It wrote to the pipe on which its process answers forge.")
    if reply.finding:
        raise Finding.of(reply.finding)
    return reply.value
