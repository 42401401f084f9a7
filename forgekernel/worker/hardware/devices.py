"""What forge does to a device around a step: sync, flush, poison, and count memory."""

import contextlib
import ctypes
import itertools
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..protocol.findings import Finding
from . import cuda_driver

# All bits set is a NaN in every floating-point format.
_POISON = 0xFF
_M_PERTURB = -6
_CYCLES_PER_MS = 2_000_000
# The driver wipes freed memory in the background, which slows memory-bound kernels by up to 17%. An H100 wipes
# about 500 GB a second; this leaves room for slower GPUs.
WIPED_BYTES_PER_S = 200e9
_NEARLY_EMPTY = 0.75
# The largest tensor that torch's allocator cuts from a small segment.
_SMALL_BYTES = 1 << 20
_dice = random.SystemRandom()


class Cpu:
    name = "cpu"
    cache_bytes = 0
    # What the prepared steps of one block may occupy.
    budget_bytes = 1 << 28

    def synchronize(self) -> None:
        """Work on the CPU is over when the call returns."""

    def flush_l2(self) -> None:
        """CPU readings are warm: a core's caches cannot be flushed reliably."""

    def release(self) -> None:
        """The heap stays mapped, so that timed steps take no page faults."""

    make_room = move_buffers = release

    def aside(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def poisoned(self) -> Iterator[None]:
        """glibc fills each new allocation with the complement of the setting's low byte. Other allocators do not."""
        mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
        mallopt(_M_PERTURB, 0x100 | (_POISON ^ 0xFF))
        try:
            yield
        finally:
            mallopt(_M_PERTURB, 0)

    def peak_memory_bytes(self, prepare: Callable[[], Callable[[], object]], constant_bytes: int = 0) -> int:
        """Only what the step allocates, so the inputs that stay need no allowing for."""
        step = prepare()
        with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profiler:
            step()
        changes = [event for event in profiler.kineto_results.events() if event.name() == "[memory]"]
        changes.sort(key=lambda event: event.start_ns())
        return int(max(itertools.accumulate((event.nbytes() for event in changes), initial=0)))

    def check_state(self) -> None:
        if torch.get_num_threads() != 1:
            raise Finding("rejected", "It changed torch's thread count. Both sides are timed on one thread.")


class Gpu:
    name = "cuda"

    def __init__(self) -> None:
        self._index = torch.cuda.current_device()
        properties = torch.cuda.get_device_properties(self._index)
        self.cache_bytes: int = properties.L2_cache_size
        self.budget_bytes: int = properties.total_memory // 10
        self.capture_stream = torch.cuda.Stream()
        self._home = torch.cuda.current_stream()
        # Streams come from pools by priority, so this is none that an implementation gets by default.
        self._own = torch.cuda.Stream(priority=-1)
        self._allocate_sweep()
        self._persistence = cuda_driver.persisting_l2(self._home.cuda_stream)
        self._own_bytes = torch.cuda.memory_allocated()
        self._freed_bytes = _freed_bytes()
        with self.aside():
            self.flush_l2()
            self.mark()

    def _allocate_sweep(self) -> None:
        self._sweep = torch.zeros(self.cache_bytes, dtype=torch.float32, device="cuda")
        # A tensor of its own would keep a segment of the allocator, and so every small tensor, in one place for good.
        self._marker = self._sweep.view(torch.int16)[:1]

    def synchronize(self) -> None:
        torch.cuda.synchronize(self._index)

    def flush_l2(self) -> None:
        """Read four times the L2's size. A write would leave dirty lines, and the step would pay to evict them."""
        if self._persistence is not None:
            cuda_driver.reset_persisting_l2()
        self._sweep.sum()

    def release(self) -> None:
        torch.cuda.empty_cache()
        self.settle()

    def make_room(self) -> None:
        """Release unless the GPU is nearly empty. The wipe, and allocating again, take as long as most oracles."""
        free_bytes, total_bytes = torch.cuda.mem_get_info()
        if free_bytes < _NEARLY_EMPTY * total_bytes:
            torch.cuda.empty_cache()
        self.settle()

    def move_buffers(self) -> None:
        """Give back the allocator's free memory, the sweep, and the driver's for spilled registers, and take it anew.

        Left to the next block, the driver's allocations would slow its steps by up to 2%.
        """
        self.synchronize()
        streams = {stream.cuda_stream: stream for stream in (self._home, self._own)}
        free = [each for each in _segments() if not each["active_size"] and each["stream"] in streams]
        del self._sweep, self._marker
        cuda_driver.renew_local_memory()
        self.release()
        self._allocate_sweep()
        held = []
        for segment in _dice.sample(free, len(free)):
            size_bytes = _SMALL_BYTES if segment["segment_type"] == "small" else segment["total_size"]
            with torch.cuda.stream(streams[segment["stream"]]):
                for _ in range(segment["total_size"] // size_bytes):
                    held.append(torch.empty(size_bytes, dtype=torch.uint8, device="cuda"))

    def settle(self) -> None:
        """Wait until the GPU is idle, and the driver has wiped whatever this process has given back to it."""
        self.synchronize()
        earlier, self._freed_bytes = self._freed_bytes, _freed_bytes()
        if self._freed_bytes > earlier:
            time.sleep((self._freed_bytes - earlier) / WIPED_BYTES_PER_S)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """forge's own GPU work: on its own stream, with the GPU idle before and after."""
        self.settle()
        with torch.cuda.stream(self._own):
            yield
        self.synchronize()

    def mark(self) -> None:
        self._marker.bitwise_xor_(self._marker)

    @staticmethod
    def hold(duration_ms: float) -> None:
        torch.cuda._sleep(int(duration_ms * _CYCLES_PER_MS))

    @contextlib.contextmanager
    def poisoned(self) -> Iterator[None]:
        """Fill every free block of torch's allocator, which is what the next allocations are cut from."""
        with self.aside():
            for segment in _segments():
                address = segment["address"]
                for block in segment["blocks"]:
                    if block["state"] == "inactive":
                        cuda_driver.fill(address, block["size"], _POISON, self._own.cuda_stream)
                    address += block["size"]
        yield

    def peak_memory_bytes(self, prepare: Callable[[], Callable[[], object]], constant_bytes: int = 0) -> int:
        """All that is held at the step's peak, with workspaces from earlier calls, less the inputs that stay."""
        held_bytes = torch.cuda.memory_allocated() - self._own_bytes - constant_bytes
        step = prepare()
        before_bytes = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        step()
        self.synchronize()
        return held_bytes + torch.cuda.max_memory_allocated() - before_bytes

    def check_state(self) -> None:
        if torch.cuda.current_stream() != self._home:
            raise Finding("rejected", "It returned with another stream current. Use `with torch.cuda.stream(...)`.")
        if cuda_driver.persisting_l2(self._home.cuda_stream) not in (self._persistence, None):
            raise Finding("rejected", "It keeps data in L2 by persistence. Every step starts from a cold L2.")


def _segments() -> list[dict[str, Any]]:
    """The allocator's, except a graph's private pool, whose free blocks are in use on replay."""
    return [segment for segment in torch.cuda.memory_snapshot() if not any(segment["segment_pool_id"])]


def _freed_bytes() -> int:
    return int(torch.cuda.memory_stats_as_nested_dict()["reserved_bytes"]["all"]["freed"])


Device = Cpu | Gpu


def open_device(name: str) -> Device:
    if name == "cuda":
        return Gpu()
    torch.set_num_threads(1)
    return Cpu()
