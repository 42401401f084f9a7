"""Notice when an implementation replaces the functions that time it or hand over its results."""

import inspect
import json
import sys
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch

from ..protocol.findings import Finding

_WORKER = __name__.rsplit(".", 2)[0]
_BORROWED: tuple[tuple[Any, str], ...] = (
    (time, "perf_counter perf_counter_ns monotonic monotonic_ns time time_ns process_time sleep"),
    (json, "dumps loads"),
    (torch, "allclose equal isclose clone detach randn randint rand Generator no_grad"),
    (torch.testing, "assert_close"),
    (torch.Tensor, "allclose equal clone detach contiguous copy_ view sum bitwise_xor_"),
    (torch.autograd, "grad"),
    (torch.autograd.profiler, "profile _disable_profiler"),
    (torch.autograd.profiler.profile, "__enter__ __exit__"),
    (torch._C._autograd._KinetoEvent, "start_ns duration_ns name device_type device_resource_id"),
    (torch._C._autograd._ProfilerResult, "events"),
    (torch.cuda, "Event synchronize stream memory_allocated max_memory_allocated memory_snapshot"),
    (torch.cuda.Event, "record elapsed_time"),
    (torch.cuda.CUDAGraph, "replay"),
)


def _watched(op: ModuleType) -> Iterator[tuple[Any, str]]:
    for owner, names in _BORROWED:
        yield from ((owner, name) for name in names.split())
    for module in (op, *(module for name, module in sys.modules.items() if name.partition(".")[0] == _WORKER)):
        for name, value in vars(module).items():
            if callable(value) or isinstance(value, ModuleType):
                yield module, name
            if isinstance(value, type) and value.__module__ == module.__name__:
                yield from ((value, member) for member, function in vars(value).items() if callable(function))


def _identity(owner: Any, name: str) -> tuple[Any, Any]:
    value = vars(owner).get(name)
    # Only for what a class inherits: this runs for hundreds of names after every request, and is ten times as slow.
    if value is None and isinstance(owner, type):
        value = inspect.getattr_static(owner, name, None)
    return value, value.__code__ if inspect.isfunction(value) else None


def watch(op: ModuleType) -> Callable[[], None]:
    """Remember the harness as it is now. The function returned raises if any of it has changed since."""
    identity = _identity
    originals = [(owner, name, identity(owner, name)) for owner, name in _watched(op)]

    def check() -> None:
        for owner, name, (value, code) in originals:
            now = identity(owner, name)
            if now[0] is not value or now[1] is not code:
                raise Finding("rejected", f"It replaced {owner.__name__}.{name}, which timing or checking relies on.")
        if torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack():
            raise Finding(
                "rejected",
                "It left a torch function or dispatch mode active (torch.set_default_device is one), "
                "which can run work outside the step.",
            )

    return check
