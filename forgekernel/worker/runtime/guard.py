"""Notice when an implementation replaces the functions that time it or hand over its results."""

import functools
import inspect
import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping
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
    for module in (op, *(module for name, module in sys.modules.items() if name.startswith(f"{_WORKER}."))):
        for name, value in vars(module).items():
            if callable(value) or isinstance(value, ModuleType):
                yield module, name
            if isinstance(value, type) and value.__module__ == module.__name__:
                yield from ((value, member) for member, function in vars(value).items() if callable(function))


def _namespaces(owner: Any, name: str) -> Iterator[Mapping[str, Any]]:
    """Where the name is looked up, as far as the first that has it."""
    for each in owner.__mro__ if isinstance(owner, type) else [owner]:
        yield vars(each)
        if name in vars(each):
            return


def watch(op: ModuleType) -> Callable[[], None]:
    """Remember the harness as it is now. The function returned raises if any of it has changed since."""
    # There are thousands of names to look at after every request, so each has a lookup that runs no Python code.
    lookups = [
        (f"{owner.__name__}.{name}", functools.partial(namespace.get, name))
        for owner, name in _watched(op)
        for namespace in _namespaces(owner, name)
    ]
    lookups += [
        (name, functools.partial(getattr, look_up(), "__code__"))
        for name, look_up in lookups
        if inspect.isfunction(look_up())
    ]
    lookups += [
        (f"{owner.__name__}.__mro__", functools.partial(getattr, owner, "__mro__"))
        for owner, _ in _BORROWED
        if isinstance(owner, type)
    ]
    originals = [(name, look_up, look_up()) for name, look_up in lookups]

    def check() -> None:
        for name, look_up, value in originals:
            if look_up() is not value:
                raise Finding("rejected", f"It replaced {name}, which timing or checking relies on.")
        if torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack():
            raise Finding(
                "rejected",
                "It left a torch function or dispatch mode active (torch.set_default_device is one), "
                "which can run work outside the step.",
            )

    return check
