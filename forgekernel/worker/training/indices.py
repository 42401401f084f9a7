"""Make an index that is out of range raise an exception. On a GPU it would otherwise end all use of the device."""

import contextlib
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .calls import Call, Runner
from .values import tensors_in, with_tensors


def _is_index(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda and tensor.dtype in (torch.int32, torch.int64)


class _FirstOnTheCpu(TorchDispatchMode):
    """An operation on indices and values runs on the CPU first, with the real indices and any values."""

    def __torch_dispatch__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        given = args, kwargs or {}
        tensors = tensors_in(given)
        if func.namespace == "aten" and len(tensors) > 1 and any(map(_is_index, tensors.values())):
            on_cpu = {
                name: torch.empty_like(each, device="cpu") if each.is_floating_point() else each.cpu()
                for name, each in tensors.items()
            }
            cpu_args, cpu_kwargs = with_tensors(given, on_cpu)
            with contextlib.suppress(NotImplementedError):
                func(*cpu_args, **cpu_kwargs)
        return func(*args, **kwargs or {})


def with_checked_indices(run: Runner) -> Runner:
    def checked(call: Call) -> object:
        if not any(map(_is_index, call.tensors().values())):
            return run(call)
        with _FirstOnTheCpu():  # type: ignore[no-untyped-call]
            return run(call)

    return checked
