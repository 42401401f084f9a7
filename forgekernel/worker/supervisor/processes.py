"""Find and end all of a job's processes, those that left its process group or session too."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

# Every process of a job inherits this variable, which finds them once their supervisor is gone.
MARKER = "FORGE_JOB"
# This one has the same value, but only in the programs that a candidate starts.
CANDIDATE_MARKER = "FORGE_CANDIDATE_OF_JOB"
_PR_SET_CHILD_SUBREAPER = 36
# A process in a driver's call may take this long to die.
_DYING_S = 20.0


def adopt_orphans() -> None:
    """Make this process, and not init, the parent of orphaned descendants, so that daemons can still be found."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _of_each_process(name: str) -> Iterator[tuple[int, bytes]]:
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            content = (folder / name).read_bytes()
        except OSError:
            continue
        yield int(folder.name), content


def commands() -> dict[int, list[str]]:
    return {pid: os.fsdecode(words).split("\0") for pid, words in _of_each_process("cmdline")}


def has_loaded(pid: int, library: str) -> bool:
    try:
        return library.encode() in Path(f"/proc/{pid}/maps").read_bytes()
    except OSError:
        return False


def descendants(*ancestors: int) -> dict[int, int]:
    """Return each descendant's CPU time in clock ticks by pid, including that of its children that have ended."""
    children: dict[int, dict[int, int]] = {}
    for pid, stat in _of_each_process("stat"):
        if fields := stat.rpartition(b")")[2].split():
            children.setdefault(int(fields[1]), {})[pid] = sum(map(int, fields[11:15]))
    found, parents = dict[int, int](), list(ancestors)
    while parents:
        generation = children.pop(parents.pop(), {})
        found |= generation
        parents += generation
    return found


def end_descendants() -> None:
    def remaining() -> list[int]:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return []
        return list(descendants(os.getpid()))

    _kill_all(remaining)


def end_tree(root: int) -> None:
    """End a process that adopts and reaps its orphans, and before it all of its descendants."""
    _kill_all(lambda: list(descendants(root)))
    with contextlib.suppress(ProcessLookupError):
        os.kill(root, signal.SIGKILL)


def end_marked(value: str, variable: str = MARKER) -> None:
    """End every process that was started with this value of the variable, and its descendants."""
    entry = f"{variable}={value}".encode()

    def remaining() -> list[int]:
        marked = [pid for pid, environment in _of_each_process("environ") if entry in environment.split(b"\0")]
        return [*descendants(*marked), *marked] if marked else []

    _kill_all(remaining)


def _kill_all(find: Callable[[], list[int]]) -> None:
    deadline = time.monotonic() + _DYING_S
    while (pids := find()) and time.monotonic() < deadline:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)
