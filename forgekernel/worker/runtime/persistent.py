"""Keep torch imported between jobs, and fork a fork server for each. This process holds no GPU and no lock.

If a file that it has imported has changed, or a job has another environment, it starts anew before it serves that job.
"""

import contextlib
import importlib
import os
import select
import signal
import socket
import sys
import time
from pathlib import Path

from .. import BOOT, persistent_server
from ..protocol import codec
from ..protocol.jobs import JobContext
from ..supervisor import processes
from . import fork_server

_MOST_BYTES = 1 << 22
_GREETING_S = 5.0
# An import that hangs ends the server, which would otherwise keep every later job waiting.
_IMPORT_LIMIT_S = 300


def _imported_files() -> set[str]:
    """The modules, the shared libraries, and the files that extend the import path."""
    modules = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text(errors="replace").splitlines())
    extending = (str(file) for folder in sys.path for file in Path(folder).glob("*.pth"))
    return {each for each in map(str, (sys.executable, *modules, *mapped, *extending)) if each.startswith("/")}


def _changed_ns(file: str) -> int | None:
    try:
        return os.stat(file).st_ctime_ns  # noqa: PTH116  (a Path for each of thousands of files doubles the time)
    except OSError:
        return None


def _importable() -> list[list[str]]:
    """A new name on the import path may hide a module, or be one that torch has looked for in vain."""
    return [sorted(each.name for each in Path(folder).glob("[!.]*") if _is_module(each)) for folder in sys.path]


def _is_module(path: Path) -> bool:
    return path.suffix in ("", ".py", ".so", ".pth") and path.name != "__pycache__"


class _Imports:
    def __init__(self, device: str) -> None:
        self._python, (self._env, _) = sys.executable, persistent_server.divided(os.environ, str(Path.cwd()))
        self._names, start_ns = _importable(), time.time_ns()
        signal.alarm(_IMPORT_LIMIT_S)
        fork_server.import_torch(device)
        signal.alarm(0)
        self._files = {file: _changed_ns(file) for file in _imported_files()}
        self._changed_meanwhile = any(start_ns <= (each or 0) <= time.time_ns() for each in self._files.values())

    def fit(self, job: JobContext) -> bool:
        return (
            (job.python, job.shared_env) == (self._python, self._env)
            and not self._changed_meanwhile
            and self._names == _importable()
            and all(_changed_ns(file) == then for file, then in self._files.items())
        )


def main(device: str, keep_s: str, listener_fd: str, waiting_fd: str | None = None) -> None:
    """`waiting_fd` is the connection of the job for which it has started anew."""
    imports, listener = _Imports(device), socket.socket(fileno=int(listener_fd))
    os.chdir("/")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    waiting = socket.socket(fileno=int(waiting_fd)) if waiting_fd else None
    while waiting or select.select([listener], [], [], float(keep_s))[0]:
        with waiting or listener.accept()[0] as connection:
            if job := _context_of(connection):
                if not (waiting or imports.fit(job)):
                    descriptors = listener.fileno(), connection.fileno()
                    os.set_inheritable(connection.fileno(), True)
                    command = [job.python, BOOT, persistent_server.PROGRAM, device, keep_s, *map(str, descriptors)]
                    os.execve(job.python, command, job.shared_env)
                if os.fork() == 0:
                    listener.close()
                    _serve(connection, job)
                    return
        waiting = None
    os._exit(0)


def _context_of(connection: socket.socket) -> JobContext | None:
    """The message stays in the socket, where a server that has started anew finds it again."""
    with contextlib.suppress(OSError, ValueError):
        if persistent_server.is_of_this_user(connection) and select.select([connection], [], [], _GREETING_S)[0]:
            return codec.loads(JobContext, connection.recv(_MOST_BYTES, socket.MSG_PEEK))
    return None


def _serve(connection: socket.socket, job: JobContext) -> None:
    os.setpgid(0, 0)
    processes.adopt_orphans()
    os.chdir(job.cwd)
    os.environ.update(job.own_env)
    importlib.invalidate_caches()
    connection.recv(_MOST_BYTES)
    connection.send(b"%d" % os.getpid())
    fork_server.fork_on_request(connection)
