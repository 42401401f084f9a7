"""Find and replace the tensors inside arguments and results, each named by its path, such as `self.weight`."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..scenarios.step import through

Tensors = dict[str, torch.Tensor]


def _children(value: Any, modules: bool) -> Mapping[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, torch.nn.Module) and modules:
        plain = {name: each for name, each in vars(value).items() if torch.is_tensor(each)}
        return plain | value._parameters | value._buffers | value._modules
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    return {}


def _below(path: str, key: object) -> str:
    return f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}" if path else str(key)


def _walk(value: object, path: str, modules: bool) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield path, value
    else:
        for key, child in _children(value, modules).items():
            yield from _walk(child, _below(path, key), modules)


def tensors_in(value: object, path: str = "", *, modules: bool = True) -> Tensors:
    return dict(_walk(value, path, modules))


def with_tensors(value: Any, new: Mapping[str, object], path: str = "", *, modules: bool = True) -> Any:
    """A copy in which the objects at these paths are replaced. All that holds none of them is shared."""
    if path in new:
        return new[path]
    old = _children(value, modules)
    items = {key: with_tensors(each, new, _below(path, key), modules=modules) for key, each in old.items()}
    if not (changed := {key: each for key, each in items.items() if each is not old[key]}):
        return value
    if isinstance(value, list | tuple):
        kind: Any = type(value)
        return getattr(kind, "_make", kind)(list(items.values()))
    if isinstance(value, torch.nn.Module):
        return _module_with(value, changed)
    made = copy.copy(value)
    for key, each in changed.items():
        made.__setitem__(key, each) if isinstance(made, dict) else object.__setattr__(made, key, each)
    return made


def _module_with(module: torch.nn.Module, changed: Mapping[str, object]) -> torch.nn.Module:
    """The copy has no hooks, because those of a sharded model would wait for the other ranks."""
    made = object.__new__(type(module))
    state = vars(made)
    state |= {name: type(each)() if name.endswith("_hooks") else each for name, each in vars(module).items()}
    state.pop("forward", None)
    state |= {name: each for name, each in changed.items() if name in state}
    for table in ("_parameters", "_buffers", "_modules"):
        state[table] = {name: changed.get(name, each) for name, each in state[table].items()}
    return made


def strided_copy(tensor: torch.Tensor) -> torch.Tensor:
    """Unlike `clone`, it keeps the strides of a slice or a broadcast."""
    tensor = tensor.detach()
    if tensor.layout != torch.strided or not tensor.numel():
        return tensor.clone()
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((span,), (1,)).clone().as_strided(tensor.shape, tensor.stride()).detach()


def norm_of(tensor: torch.Tensor) -> float:
    wide = tensor.detach() if tensor.is_floating_point() else tensor.float()
    return float(torch.linalg.vector_norm(wide, dtype=torch.promote_types(wide.dtype, torch.float32)))


def traced_copy(tensor: torch.Tensor, leaf: torch.Tensor | None = None) -> torch.Tensor:
    """A strided copy that a kernel may write to. It passes its gradient on to `leaf`, whose dtype it has, or back."""
    leaf = tensor if leaf is None else leaf
    values = strided_copy(tensor) if leaf.dtype == tensor.dtype else tensor.detach().to(leaf.dtype)
    return through(leaf, lambda _: values, lambda grad: grad)
