"""Find reads and writes outside a tensor, by putting a guard region before and after each one."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils._python_dispatch

from .step import BadWrite, Run, Tensors, through

# A multiple of every alignment that a kernel may rely on.
GUARD_BYTES = 1 << 16
ALLOCATIONS = ("empty", "empty_like", "empty_strided", "new_empty", "zeros", "zeros_like", "new_zeros")


class GuardedAllocations(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.buffers: list[tuple[str, torch.Tensor]] = []

    def guard(self, tensor: torch.Tensor, name: str) -> torch.Tensor:
        """All bits of a guard are set, which is NaN in every floating-point format, so a stray read shows too."""
        size_bytes = tensor.untyped_storage().nbytes()
        buffer = torch.full([size_bytes + 2 * GUARD_BYTES], 255, dtype=torch.uint8, device=tensor.device)
        self.buffers.append((name, buffer))
        offset = GUARD_BYTES // tensor.itemsize + tensor.storage_offset()
        inside = torch.tensor([], dtype=tensor.dtype, device=tensor.device)
        return inside.set_(buffer.untyped_storage(), offset, tensor.shape, tensor.stride()).copy_(tensor)

    def __torch_dispatch__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        is_plain = type(result) is torch.Tensor and result.layout == torch.strided and not result.is_meta
        if func.overloadpacket.__name__ in ALLOCATIONS and is_plain and result.numel() and not result.is_pinned():
            return self.guard(result, f"a tensor of shape {list(result.shape)} that it allocated")
        return result


@contextlib.contextmanager
def with_guards(run: Run) -> Iterator[Run]:
    mode = GuardedAllocations()

    def guard(name: str) -> Callable[[torch.Tensor], torch.Tensor]:
        return lambda tensor: mode.guard(tensor.contiguous(), name)

    def wrapped(**inputs: Any) -> Tensors:
        tensors = {name: each for name, each in inputs.items() if torch.is_tensor(each)}
        outputs = run(**inputs | {name: through(each, guard(f"the input {name}")) for name, each in tensors.items()})
        return {name: through(each, torch.clone, guard(f"the gradient of {name}")) for name, each in outputs.items()}

    with mode:
        yield wrapped
    for name, buffer in mode.buffers:
        for side, region in (("before the start", buffer[:GUARD_BYTES]), ("past the end", buffer[-GUARD_BYTES:])):
            if count := int((region != 255).sum()):
                raise BadWrite(f"It wrote about {count} bytes {side} of {name}.")
