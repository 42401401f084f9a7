"""Orders to one child process, and its answers."""

import collections
import contextlib
import itertools
import json
import os
import select
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..protocol.findings import Finding, Hung, Lost, job_failure
from .children import Child

_EXIT_LIMIT_S = 20.0
_POLL_S = 0.05
_numbers = itertools.count()


@dataclass
class Limits:
    """Shared by all the peers of a job."""

    deadline: float
    # Raises if the work in hand is no longer wanted.
    interrupt: Callable[[], None] = lambda: None


class Peer:
    def __init__(self, child: Child, limits: Limits, trusted: str | None) -> None:
        self.child, self._limits, self._trusted = child, limits, trusted
        self._pending: collections.deque[int] = collections.deque()
        self._unread = b""

    def post(self, name: str, **arguments: Any) -> None:
        """Send an order without waiting. The next `call` raises if it failed."""
        self._pending.append(next(_numbers))
        order = json.dumps({"id": self._pending[-1], "name": name, "arguments": arguments})
        with contextlib.suppress(BrokenPipeError):  # reading the answer will tell how it died
            os.write(self.child.orders, order.encode() + b"\n")

    def call(self, name: str, limit_s: float | None = None, **arguments: Any) -> Any:
        self._limits.interrupt()
        self.post(name, **arguments)
        return self.last_answer(limit_s)

    def last_answer(self, limit_s: float | None = None) -> Any:
        """Wait for every order that was posted."""
        value = None
        try:
            while self._pending:
                line = self._read_line(limit_s)
                value = _value_of(line, self._pending.popleft())
        except Finding as finding:
            if self._trusted:
                raise job_failure(self._trusted, finding) from None
            raise
        return value

    def _read_line(self, limit_s: float | None) -> bytes:
        start, deadline = time.monotonic(), self._limits.deadline
        end = min(deadline, start + limit_s) if limit_s else deadline
        while b"\n" not in self._unread:
            # A child of the process may hold the pipe open after the process itself has died.
            if select.select([self.child.answers], [], [], _POLL_S)[0]:
                if not (data := os.read(self.child.answers, 1 << 16)):
                    raise self._died()
                self._unread += data
            elif self.child.wait(0) is not None:
                raise self._died()
            elif not self._trusted:  # the others stay, and must be idle when the next work begins
                self._limits.interrupt()
            if b"\n" not in self._unread and time.monotonic() > end:
                remedy = " If it was still compiling, raise --timeout." if end == deadline else ""
                raise self._hung(f"It hung: no answer for {time.monotonic() - start:.0f} s.{remedy}")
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
        self.child.end_orders()
        code = self.child.wait(max(3.0, min(_EXIT_LIMIT_S, self._limits.deadline - time.monotonic())))
        if code is None:
            raise self._hung("It hung at exit, after its last step.")
        if code:
            raise Lost("error", f"Its process failed at exit, with status {code}.", traceback=self.child.log_tail())

    def kill(self) -> None:
        self.child.kill()


def _value_of(line: bytes, expected: int) -> Any:
    try:
        answer = json.loads(line)
        in_turn = answer["id"] == expected
    except (ValueError, KeyError, TypeError):
        in_turn = False
    if not in_turn:
        raise Finding("rejected", "It wrote to the pipe on which its process answers forge.")
    if "finding" in answer:
        raise Finding.from_json(answer["finding"])
    return answer["value"]
