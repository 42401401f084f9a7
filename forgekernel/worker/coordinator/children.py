"""Start the fork server, and follow each process that it forks."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from .. import BOOT, persistent_server
from ..protocol import codec
from ..protocol.findings import JobFailure
from ..supervisor import processes
from ..supervisor.folder import FORK_SERVER

_KILL_LIMIT_S = 30.0
_LOG_TAIL_BYTES = 6000


class ForkServer:
    """It is a fork of the persistent server, if that answers within `wait_s`, and otherwise a new process."""

    def __init__(self, python: str, device: str, log: Path, wait_s: float) -> None:
        self.log, self._pid_file = log, log.with_name(FORK_SERVER)
        self._process: subprocess.Popen[bytes] | None = None
        log.touch()
        if python == sys.executable and (forked := persistent_server.connect(wait_s)):
            self.socket, self._pid = forked
            codec.write(self._pid_file, self._pid)
            return
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, log.open("wb") as output:
            try:
                self._process = subprocess.Popen(
                    [Path(python).expanduser(), BOOT, "runtime.fork_server", str(theirs.fileno()), device],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[theirs.fileno()],
                    env=os.environ | persistent_server.STEADY_HEAP,
                )
            except OSError as error:
                raise JobFailure(f"Cannot start {python}: {error.strerror}. Name a Python that has torch.") from None

    def exit_status(self) -> int:
        """For a server that has died."""
        return self._process.wait() if self._process else -signal.SIGKILL

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        else:
            processes.end_tree(self._pid)
            self._pid_file.unlink()
        self.socket.close()


class Child:
    """Asking for one does not wait for it: requests can be written to its pipe before it exists."""

    def __init__(self, server: ForkServer, role: str, log: Path) -> None:
        self._server, self.log = server, log
        (their_requests, self.requests), (self.replies, their_replies) = os.pipe(), os.pipe()
        self._reports, their_reports = os.pipe()
        theirs = [their_requests, their_replies, os.open(log, os.O_WRONLY | os.O_CREAT, 0o600), their_reports]
        with contextlib.suppress(OSError):  # the fork server has died, which the closed pipes will tell
            socket.send_fds(server.socket, [role.encode()], theirs)
        for descriptor in theirs:
            os.close(descriptor)
        self._open = [self.requests, self.replies, self._reports]
        # Its id and then its exit status, a line each.
        self._reported, self._ended = b"", False

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def wait(self, limit_s: float) -> int | None:
        """Its exit status, or None if it still runs."""
        end = time.monotonic() + limit_s
        while not self._ended and select.select([self._reports], [], [], max(0.0, end - time.monotonic()))[0]:
            data = os.read(self._reports, 64)
            self._reported += data
            self._ended = not data or self._reported.count(b"\n") == 2
        if not self._ended:
            return None
        numbers = self._reported.split()
        if not numbers:
            return self._server.exit_status()
        return int(numbers[1]) if numbers[1:] else -signal.SIGKILL

    def process_id(self) -> int | None:
        """None unless it runs."""
        self.wait(0)
        return int(numbers[0]) if len(numbers := self._reported.split()) == 1 else None

    def signal(self, number: int) -> bool:
        """Whether there was a process to send it to."""
        if process_id := self.process_id():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process_id, number)
        return process_id is not None

    def end_requests(self) -> None:
        self._open.remove(self.requests)
        os.close(self.requests)

    def kill(self) -> None:
        """A process that has not been forked yet finds its pipes closed, and leaves."""
        if self._open and self.signal(signal.SIGKILL):
            self.wait(_KILL_LIMIT_S)
        while self._open:
            os.close(self._open.pop())

    def log_tail(self) -> str:
        file = self.log if self._reported else self._server.log
        with file.open("rb") as log:
            log.seek(max(0, file.stat().st_size - _LOG_TAIL_BYTES))
            return log.read().decode(errors="replace")


def kill_together(children: Sequence[Child]) -> None:
    """A process takes a fifth of a second to leave the GPU, so none waits for another."""
    for child in children:
        if child.is_open:
            child.signal(signal.SIGKILL)
    for child in children:
        child.kill()
