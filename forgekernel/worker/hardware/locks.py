"""Allow one job at a time on a GPU, across users and backends, with a file lock named for the GPU's UUID."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ..protocol.findings import JobFailure

# Names the GPU that the surrounding job holds, so that a script which calls forge does not wait for itself.
INHERITED = "FORGE_HELD_GPU"
POLL_S = 0.05
# Not TMPDIR, which differs from user to user.
_FOLDER = "/tmp/forge-gpu-locks"


@contextlib.contextmanager
def held(gpu_uuid: str | None, on_wait: Callable[[str], None]) -> Iterator[None]:
    """Hold the GPU's lock. While another job has it, `on_wait` is given a stage again and again, and may raise."""
    while True:
        with attempt(gpu_uuid) as taken:
            if taken:
                yield
                return
        on_wait(f"waiting for {gpu_uuid}, which another job holds")
        time.sleep(POLL_S)


@contextlib.contextmanager
def attempt(gpu_uuid: str | None) -> Iterator[bool]:
    """Hold the lock if it is free, and say whether it was. The system releases it if its holder dies."""
    if gpu_uuid is None or os.environ.get(INHERITED) == gpu_uuid:
        yield True
        return
    folder = Path(os.environ.get("FORGE_LOCK_DIR") or _FOLDER)
    try:
        descriptor = _open(folder, f"{gpu_uuid}.lock")
    except OSError as error:
        raise JobFailure(
            f"Cannot open the GPU's lock in {folder}: {error.strerror}. Make that folder writable for all users, "
            "or have them all name another in FORGE_LOCK_DIR."
        ) from None
    try:
        yield take(descriptor)
    finally:
        os.close(descriptor)


def take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _open(folder: Path, name: str) -> int:
    """Linux refuses O_CREAT on another user's file in a sticky folder, so creating and opening are two steps."""
    with contextlib.suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    try:
        descriptor = os.open(folder / name, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(folder / name, os.O_RDWR | os.O_NOFOLLOW)
    os.fchmod(descriptor, 0o666)
    return descriptor
