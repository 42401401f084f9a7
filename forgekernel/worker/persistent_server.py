"""Start, reach and list the fork servers that stay between jobs, so that a job need not import torch.

The agent starts one, because a supervisor ends all of its own descendants. `runtime/persistent.py` is its program.
"""

import contextlib
import hashlib
import math
import os
import resource
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

from . import BOOT
from .protocol import codec
from .protocol.jobs import ForkServerStatus, JobContext
from .supervisor import processes
from .supervisor.folder import Stop

# This variable gives a job the address of its server.
ADDRESS = "FORGE_FORK_SERVER"
PROGRAM = "runtime.persistent"
_KEEP, _KEEP_S = "FORGE_KEEP_WARM_S", 600.0
_MOST_SERVERS = 4
# glibc moves these thresholds with a process's history, which would give the two sides different page faults.
STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(1 << 25), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
# These differ from job to job, and nothing that the server imports reads them. Any other change needs a new server.
_OF_THE_JOB = ("FORGE_", "SSH_", "PYTEST_", "XDG_SESSION_", "CUDA_VISIBLE_DEVICES=", "PWD=", "OLDPWD=", "SHLVL=", "_=")


def divided(env: Mapping[str, str], cwd: str) -> tuple[dict[str, str], dict[str, str]]:
    """The variables with which the server imports, and those that it sets afterwards for one job."""
    own = {name: value for name, value in env.items() if f"{name}={value}".startswith(_OF_THE_JOB)}
    shared = {name: value for name, value in env.items() if name not in own} | STEADY_HEAP
    if path := shared.get("PYTHONPATH"):
        shared["PYTHONPATH"] = os.pathsep.join(str(Path(cwd, each)) for each in path.split(os.pathsep))
    return shared, own


def keep_s(env: Mapping[str, str]) -> float:
    """How long a server stays after a job has last asked for it."""
    text = env.get(_KEEP) or _KEEP_S
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise Stop("misconfigured", f"cannot read {_KEEP}={text!r}. Give a number of seconds, or 0 to keep no fork server")


def _inherited() -> object:
    """What a process passes on to its children, apart from its environment."""
    limits = [resource.getrlimit(number) for name, number in vars(resource).items() if name.startswith("RLIMIT_")]
    spaces: list[object] = [each.readlink() for each in sorted(Path("/proc/self/ns").glob("*"))]
    spaces += [each.read_bytes() for each in Path("/proc/self").glob("cgroup")]
    umask = [line for line in Path("/proc/self/status").read_bytes().splitlines() if line.startswith(b"Umask")]
    return os.getuid(), os.getgid(), os.getgroups(), os.nice(0), sorted(os.sched_getaffinity(0)), limits, spaces, umask


def start(python: str, device: str, env: Mapping[str, str], cwd: str) -> dict[str, str]:
    """Start a server unless one is running. Return the variables that lead a job to it, if there is one."""
    shared, _ = divided(env, cwd)
    # The job reports a wrong setting, or a Python that does not start.
    with (
        contextlib.suppress(Stop, ValueError, OSError),
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
    ):
        # One that a bench script's forge had started would end with that job, and take other jobs' processes along.
        if processes.MARKER in os.environ or not (seconds := keep_s(env)):
            return {}
        facts = repr([python, BOOT, device, seconds, sorted(shared.items()), _inherited()])
        address = f"forge-{hashlib.sha256(facts.encode()).hexdigest()[:32]}"
        try:
            # An abstract address leaves no file behind, and only one process can have it.
            listener.bind(f"\0{address}")
        except OSError:
            return {ADDRESS: address}
        listener.listen()
        for oldest in running()[: 1 - _MOST_SERVERS]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(oldest.pid, signal.SIGKILL)
        process = subprocess.Popen(
            [python, BOOT, PROGRAM, device, str(seconds), str(listener.fileno())],
            cwd=cwd,
            env=shared,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        threading.Thread(target=process.wait, daemon=True).start()
        return {ADDRESS: address}
    return {}


def is_of_this_user(connection: socket.socket) -> bool:
    """An abstract address has no permissions, so each end checks the other."""
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.geteuid())


def connect(limit_s: float) -> tuple[socket.socket, int] | None:
    """Have the job's server fork one for this process alone. Return the socket to that, and its process id."""
    connection, cwd = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET), str(Path.cwd())
    with contextlib.suppress(KeyError, OSError, ValueError):
        connection.settimeout(limit_s)
        connection.connect(f"\0{os.environ[ADDRESS]}")
        if is_of_this_user(connection):
            connection.send(codec.dumps(JobContext(sys.executable, cwd, *divided(os.environ, cwd))))
            process_id = int(connection.recv(64))
            connection.settimeout(None)
            return connection, process_id
    connection.close()
    return None


def running() -> list[ForkServerStatus]:
    """This user's servers, oldest first. The processes that they fork have the same command, but lead no session."""
    found = []
    for pid, words in processes.commands().items():
        with contextlib.suppress(OSError):
            folder = Path("/proc", str(pid))
            if words[2:3] == [PROGRAM] and os.getsid(pid) == pid and folder.stat().st_uid == os.geteuid():
                started = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[19])
                found.append((started, ForkServerStatus(pid, words[0], words[3], float(words[4]))))
    return [each for _, each in sorted(found, key=lambda each: (each[0], each[1].pid))]
