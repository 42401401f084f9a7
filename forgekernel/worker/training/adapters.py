"""List the ways in which a site's tensors fit a card's inputs by shape, and call a card's kernel in its place."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .calls import OUT, Call, Function, Modes, Runner
from .values import Tensors, tensors_in, with_tensors

Sizes = dict[str, int]


class View(NamedTuple):
    """How one of a site's tensors becomes one of the card's: axes 1 and 2 may change places, and it is reshaped."""

    path: str
    transposed: bool
    shape: tuple[int, ...]
    # With this, the values along the last axis move one place to the front, and it fills the end.
    shifted_in: int | None = None
    # Whether it takes the dtype of autocast while that is on, as the inputs of PyTorch's own operators do.
    follows_autocast: bool = False

    def of(self, tensors: Tensors) -> torch.Tensor:
        tensor = tensors[self.path].transpose(1, 2) if self.transposed else tensors[self.path]
        if self.shifted_in is not None:
            tensor = torch.nn.functional.pad(tensor[..., 1:], (0, 1), value=self.shifted_in)
        if self.follows_autocast and torch.is_autocast_enabled(tensor.device.type):
            tensor = tensor.to(torch.get_autocast_dtype(tensor.device.type))
        return tensor if tensor.shape == self.shape else tensor.reshape(self.shape)

    def back(self, tensor: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        if self.transposed:
            return tensor.reshape(like.transpose(1, 2).shape).transpose(1, 2)
        return tensor.reshape(like.shape)


def _shapes(shape: Sequence[int], axes: Sequence[str]) -> set[tuple[int, ...]]:
    """Leading axes may be joined into `rows`, and axes of size 1 may come and go."""
    count, larger = len(axes), [size for size in shape if size != 1]
    if len(shape) == count:
        return {tuple(shape)}
    if axes[:1] == ["rows"] and len(shape) > count:
        cut = len(shape) - count + 1
        return {(math.prod(shape[:cut]), *shape[cut:])}
    return {
        tuple(dict(zip(places, larger, strict=True)).get(place, 1) for place in range(count))
        for places in itertools.combinations(range(count), len(larger))
    }


def fits(
    axes: Mapping[str, str], tensors: Tensors, sizes: Sizes, taken: Sequence[str] = ()
) -> Iterator[tuple[dict[str, View], Sizes]]:
    """Every choice of a different tensor for each name in `axes` in which equally named axes have equal sizes."""
    if not axes:
        yield {}, sizes
        return
    (name, text), *others = axes.items()
    for path, tensor in ((path, each) for path, each in tensors.items() if path not in taken):
        for transposed in (False, True) if min(tensor.dim(), len(text.split())) >= 3 else (False,):
            for shape in sorted(_shapes((tensor.transpose(1, 2) if transposed else tensor).shape, text.split())):
                known = {"1": 1} | sizes
                if all(known.setdefault(axis, size) == size for axis, size in zip(text.split(), shape, strict=True)):
                    for views, final in fits(dict(others), tensors, known, [*taken, path]):
                        yield {name: View(path, transposed, shape)} | views, final


def _is_fair(result: torch.Tensor, modes: Modes, inputs: Tensors) -> bool:
    """A kernel may return the dtype of an input or of autocast, and float32 under autocast or for a loss."""
    may_widen = result.dtype == torch.float32 and (bool(modes.autocast) or result.numel() == 1)
    return may_widen or result.dtype in (*(each.dtype for each in inputs.values()), *modes.autocast.values())


@dataclass(frozen=True)
class Adapter:
    inputs: dict[str, View]
    # The card's inputs that are no tensors.
    values: dict[str, object]
    # In the order of the card's outputs.
    outputs: list[View]
    # What the site returns, with tensors that hold no data.
    returned: Any
    # One of the site's tensors, by which the card's outputs are divided.
    divisor: View | None = None

    def around(self, kernel: Function, *, cast: bool = True) -> Runner:
        """With `cast`, the results get the dtypes that the site's own have, unless the kernel's are no fair choice."""
        wanted = tensors_in(self.returned, OUT)

        def run(call: Call) -> object:
            tensors = call.tensors()
            result = kernel(**self.values | {name: view.of(tensors) for name, view in self.inputs.items()})
            outputs = list(tensors_in(result).values())
            if len(outputs) != len(self.outputs):
                raise TypeError(f"it returned {len(outputs)} tensors, and the card has {len(self.outputs)} outputs")
            if self.divisor:
                outputs = [each / self.divisor.of(tensors) for each in outputs]
            new = {
                view.path: view.back(each, wanted[view.path]) for view, each in zip(self.outputs, outputs, strict=True)
            }
            for path, each in new.items() if cast else ():
                if each.dtype != wanted[path].dtype and _is_fair(each, call.modes, tensors):
                    new[path] = each.to(wanted[path].dtype)
            return with_tensors(self.returned, new, OUT)

        return run
