"""Pass an input or an upstream gradient that is not a fresh, contiguous tensor."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .step import AllowedWrite, BadWrite, Run, Tensors, through


def laid_out(tensor: torch.Tensor, layout: str) -> tuple[torch.Tensor, torch.Tensor]:
    """A new buffer, and a view of it that has the tensor's values. The rest of the buffer is NaN, or 0 for integers."""
    shape, filler = list(tensor.shape), torch.nan if tensor.is_floating_point() else 0
    if layout == "broadcast":
        buffer = tensor.narrow(next(axis for axis, size in enumerate(shape) if size > 1), 0, 1)
        buffer = buffer.clone(memory_format=torch.contiguous_format)
        return buffer, buffer.expand(shape)
    if layout == "unaligned":
        buffer = tensor.new_full([1 + tensor.numel()], filler)
        view = buffer[1:].view(shape)
    elif layout == "sliced" and len(shape) == 1:
        buffer = tensor.new_full([*shape, 2], filler)
        view = buffer[:, 0]
    elif layout == "sliced":
        # Every axis but the first is wider, so that no stride follows from another.
        buffer = tensor.new_full([shape[0], *(size + 1 for size in shape[1:-1]), 2 * shape[-1]], filler)
        view = buffer[(*map(slice, shape[:-1]), slice(shape[-1], None))]
    else:
        axes = (-1, -2) if layout == "transposed" else (-2, -3)
        buffer = tensor.new_empty(tensor.transpose(*axes).shape)
        view = buffer.transpose(*axes)
    return buffer, view.copy_(tensor)


@contextlib.contextmanager
def with_layout(run: Run, name: str, layout: str, upstream: bool, overwritable: bool) -> Iterator[Run]:
    """`name` is an input, or with `upstream` an output whose gradient gets the layout."""
    placed = []

    def place(tensor: torch.Tensor) -> torch.Tensor:
        buffer, view = laid_out(tensor, layout)
        placed.append((buffer, view, buffer.clone()))
        return view

    def wrapped(**inputs: Any) -> Tensors:
        if not upstream:
            inputs[name] = through(inputs[name], place)
        outputs = run(**inputs)
        if upstream and outputs[name].requires_grad:
            # A hook would also change the gradient that this output gets from another, which is computed from it.
            outputs[name] = through(outputs[name], torch.detach, place)
        return outputs

    yield wrapped
    for buffer, view, before in placed:
        if overwritable and layout != "broadcast":
            before.as_strided(view.shape, view.stride(), view.storage_offset()).copy_(view)
        if not torch.equal(buffer.view(-1).view(torch.uint8), before.view(-1).view(torch.uint8)):
            if overwritable and layout == "broadcast":
                raise AllowedWrite("It writes over a tensor whose elements share memory.")
            raise BadWrite("It wrote outside the tensor." if overwritable else "It wrote to the tensor, or beside it.")


@contextlib.contextmanager
def with_broadcast_values(run: Run, name: str, upstream: bool) -> Iterator[Run]:
    """Give a reference the values that the broadcast layout has, in a contiguous tensor."""

    def expand(tensor: torch.Tensor) -> torch.Tensor:
        return laid_out(tensor, "broadcast")[1].contiguous()

    def wrapped(**inputs: Any) -> Tensors:
        outputs = run(**inputs if upstream else inputs | {name: through(inputs[name], expand)})
        return outputs | {name: through(outputs[name], torch.clone, expand)} if upstream else outputs

    yield wrapped
