"""Give the GPU to one process at a time, so that no autotuning is timed beside other work. Compiling needs no turn."""

import contextlib
import fcntl
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from ..hardware.devices import WIPED_BYTES_PER_S


class Turns:
    """A lock on the GPU that the warm-up processes share. On the CPU nothing is autotuned, so nobody waits."""

    def __init__(self, file: Path, on_gpu: bool, tell_waiting: Callable[[bool], None]) -> None:
        self._lock, self._on_gpu, self._tell_waiting = file.open("a"), on_gpu, tell_waiting
        self._may_pause = False

    def take(self) -> None:
        if self._on_gpu:
            self._tell_waiting(True)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._tell_waiting(False)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Hold the GPU. Memory is freed before the lock is released, so that large steps do not add up."""
        self.take()
        self._may_pause = self._on_gpu
        try:
            yield
        finally:
            self._may_pause = False
            try:
                if self._on_gpu:
                    torch.cuda.synchronize()
                    reserved_bytes = torch.cuda.memory_reserved()
                    torch.cuda.empty_cache()
                    time.sleep(max(0, reserved_bytes - torch.cuda.memory_reserved()) / WIPED_BYTES_PER_S)
            finally:
                fcntl.flock(self._lock, fcntl.LOCK_UN)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Release the GPU to the other processes while this one compiles."""
        # A step runs in the main thread and in autograd's. If another thread compiles, the step may still be using the
        # GPU.
        is_the_step = threading.current_thread().name.startswith(("MainThread", "Dummy"))
        if not (self._may_pause and is_the_step) or torch.cuda.is_current_stream_capturing():
            yield
            return
        torch.cuda.synchronize()
        with self.kept():
            fcntl.flock(self._lock, fcntl.LOCK_UN)
            try:
                yield
            finally:
                self.take()

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Keep the GPU throughout: `paused` does nothing inside this context."""
        before, self._may_pause = self._may_pause, False
        try:
            yield
        finally:
            self._may_pause = before
