"""Find out whether a step reads a tensor after a replacement would have written over it.

The step runs with its own code. Each such tensor is filled with NaN when the replacement would write to it.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .calls import OUT, Call, Runner
from .checking import Findings
from .values import strided_copy, tensors_in, traced_copy


class Reads(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # By the address of its storage: a tensor, which is kept so that no other takes its place, and its description.
        self._filled: dict[int, tuple[torch.Tensor, str]] = {}
        self.read: list[str] = []

    def descriptions(self) -> list[str]:
        return [description for _, description in self._filled.values()]

    def _fill(self, tensor: torch.Tensor, description: str) -> None:
        tensor.data.fill_(torch.nan)
        self._filled[tensor.untyped_storage().data_ptr()] = tensor.data, description

    def __torch_dispatch__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if not (func.is_view or name.endswith("_like") or name.startswith(("new_", "fill_", "_unsafe_view"))):
            for tensor in (each for each in tensors_in((args, kwargs)).values() if each.layout == torch.strided):
                if (filled := self._filled.get(tensor.untyped_storage().data_ptr())) and tensor.isnan().any():
                    self.read.append(filled[1])
        return func(*args, **kwargs or {})

    def run(self, own: Runner, call: Call, found: Findings, place: str) -> object:
        real = call.tensors()
        written = [name for name in (*found.written_forward, *found.written_backward) if name in real]
        result = own(call.with_tensors({name: traced_copy(real[name]) for name in written}))
        for name in found.written_forward:
            self._fill(real[name], f"{place} writes over {name}")
        for name, output in tensors_in(result, OUT).items():
            if output.grad_fn and found.written_backward:
                output.register_hook(lambda grad, name=name: self._in_backward({name: grad} | real, name, found, place))
        return result

    def _in_backward(self, real: Mapping[str, torch.Tensor], output: str, found: Findings, place: str) -> torch.Tensor:
        upstream = strided_copy(real[output])
        for name in (each for each in found.written_backward if each in real):
            what = f"the upstream gradient of {name}" if name == output else name
            self._fill(real[name], f"The backward pass of {place} writes over {what}")
        return upstream
