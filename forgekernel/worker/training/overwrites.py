"""Find out whether a step reads a tensor after a replacement would have written over it.

The step runs with its own code. Each such tensor is filled with NaN when the replacement would write to it.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from .calls import Call, Runner, Write, on_upstream
from .tape import Step
from .values import strided_copy, tensors_in, traced_copy


class Filled(NamedTuple):
    # Whatever tells the caller which call it was.
    place: Any
    write: Write


def _weakly(tensor: torch.Tensor) -> Callable[[], torch.Tensor | None]:
    """Its memory, for as long as any tensor uses that. To hold all such tensors might not fit on the GPU."""
    storage, empty = weakref.ref(tensor.untyped_storage()), tensor.detach().new_empty(0)
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return lambda: None if (alive := storage()) is None else empty.new_empty(0).set_(alive, *layout)


class Reads(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._by_storage, self._filled, self._read = WeakIdKeyDictionary(), list[Filled](), list[Filled]()

    def in_step(self, step: Step) -> list[Filled]:
        """Run the step, whose sites must call `run`, and return the writes that do harm."""
        step.prepare()
        with self:
            step.run()
        # A Triton kernel's reads show only in the gradients.
        has_nan = any(each.grad is not None and each.grad.to_dense().isnan().any() for each in step.parameters)
        return self._read or (self._filled if has_nan else [])

    def _fill(self, tensor: torch.Tensor | None, filled: Filled) -> None:
        if tensor is not None:
            tensor.data.fill_(torch.nan)
            self._by_storage[tensor.untyped_storage()] = filled
            self._filled.append(filled)

    def __torch_dispatch__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if not (func.is_view or name.endswith("_like") or name.startswith(("new_", "fill_", "_unsafe_view"))):
            for tensor in (each for each in tensors_in((args, kwargs)).values() if each.layout == torch.strided):
                if (filled := self._by_storage.get(tensor.untyped_storage())) and tensor.isnan().any():
                    self._read.append(filled)
        return func(*args, **kwargs or {})

    def run(self, own: Runner, call: Call, writes: list[Write], place: object) -> object:
        real = call.tensors()
        inputs = {each: _weakly(real[each.name]) for each in writes if each.name in real}
        result = own(call.with_tensors({each.name: traced_copy(real[each.name]) for each in inputs}))

        def fill_inputs(*, backward: bool) -> None:
            for write in (each for each in inputs if each.backward == backward):
                self._fill(inputs[write](), Filled(place, write))

        def in_backward(name: str, grad: torch.Tensor) -> torch.Tensor:
            upstream = strided_copy(grad)
            fill_inputs(backward=True)
            if (write := Write(name, backward=True)) in writes:
                self._fill(grad, Filled(place, write))
            return upstream

        fill_inputs(backward=False)
        if any(each.backward for each in writes):
            on_upstream(result, in_backward)
        return result
