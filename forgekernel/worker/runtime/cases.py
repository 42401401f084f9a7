"""Make the inputs of a step from a seed, and run the step. Every process makes the same inputs from one seed."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import torch

from ..protocol.cards import CardSpec, Workload
from ..protocol.findings import Finding
from ..scenarios.inputs import aliases_of, argument_of, flattened, nested, tensors_of
from ..scenarios.step import without_spare_nones

Tensors = dict[str, torch.Tensor]
# The arguments of a step, as the card's `make_inputs` returns them, but with each tensor of a list under its own name.
Inputs = dict[str, Any]
Kernel = Callable[..., object]


@dataclass
class Case:
    inputs: Inputs
    generator: torch.Generator
    phase: str
    # One gradient for each output that is not auxiliary. Their shapes are known only once a forward pass has run.
    upstream: list[torch.Tensor] | None = None
    # The kernel's arguments and its state, kept so that a timed step need not sort hundreds of tensors into lists.
    call: tuple[Inputs, Tensors] | None = field(default=None, init=False)


class Cases:
    """The cases of one workload."""

    def __init__(self, card: CardSpec, op: ModuleType, workload: Workload, device: str, constant_seed: int) -> None:
        set_dynamic_shapes(allowed=False)
        self.card, self.backward_only = card, workload.backward_only
        self.dtype: torch.dtype = getattr(torch, workload.dtype)
        self._op, self._params, self._device = op, workload.params, device
        self._trained = [name for name in card.outputs if name not in card.auxiliary]
        self._output_layout: list[tuple[torch.Size, torch.dtype]] | None = None
        first = self._draw(constant_seed)[0]
        _check_inputs(card, first, self.dtype)
        self._constants = {name: value for name, value in first.items() if argument_of(name) in card.constant}
        # Which arguments a kernel gets, and which of them are None.
        self.arguments = {name: None if each is None else ... for name, each in nested(first).items()}
        self._leaves = list(tensors_of(card.trained_inputs(workload), first))
        self.has_8_bit_inputs = any(_is_quantised(each) for each in first.values() if isinstance(each, torch.Tensor))
        self.input_bytes, self.constant_bytes = (
            sum(value.nbytes for value in inputs.values() if isinstance(value, torch.Tensor))
            for inputs in (first, self._constants)
        )

    def _draw(self, seed: int) -> tuple[Inputs, torch.Generator]:
        generator = torch.Generator(self._device).manual_seed(seed)
        inputs = self._op.make_inputs(dtype=self.dtype, generator=generator, **self._params)
        if not isinstance(inputs, dict):
            raise TypeError(f"make_inputs must return a dict of the arguments of `run`, not a {type(inputs).__name__}")
        return flattened(inputs), generator

    def require_repeatable(self, seed: int) -> None:
        """Otherwise each process would have inputs of its own, and every implementation would look wrong."""
        first, again = self._draw(seed)[0], self._draw(seed)[0]
        for name, value in first.items():
            if not (same_bits(value, again[name]) if isinstance(value, torch.Tensor) else value == again[name]):
                raise ValueError(f"make_inputs gives another {name} for the same seed: draw it from `generator`")

    def make(self, seed: int, phase: str) -> Case:
        inputs, generator = self._draw(seed)
        case = Case(inputs | self._constants, generator, phase)
        if phase == "train":
            for name in self._leaves:
                case.inputs[name] = case.inputs[name].detach().requires_grad_()
            if self._output_layout is not None:
                case.upstream = [self._gradient(case, *layout) for layout in self._output_layout]
        case.call = self._call_of(case)
        return case

    def _call_of(self, case: Case) -> tuple[Inputs, Tensors]:
        return nested(case.inputs), aliases_of(self.card.state, case.inputs)

    def _gradient(self, case: Case, shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
        values = torch.randn(shape, generator=case.generator, device=self._device, dtype=self.dtype)
        if shape.numel() == 1:
            # Well away from 0 and 1, where a backward that ignores the upstream gradient would look right.
            values = torch.copysign(1.5 + values.abs(), values)
        return values.to(dtype)

    def read_only(self, case: Case) -> Tensors:
        """What a step must leave as it found it."""
        inputs = {name: value for name, value in case.inputs.items() if argument_of(name) not in self.card.writable}
        return self._labelled(inputs, None if self.card.overwritable_upstream else case.upstream)

    def varying(self, case: Case) -> Tensors:
        """What changes from one step to the next."""
        inputs = {name: value for name, value in case.inputs.items() if name not in self._constants}
        return self._labelled(inputs, case.upstream)

    def _labelled(self, inputs: Inputs, upstream: list[torch.Tensor] | None) -> Tensors:
        tensors = {f"input {name}": value for name, value in inputs.items() if isinstance(value, torch.Tensor)}
        for name, gradient in zip(self._trained, upstream or (), strict=False):
            tensors[f"upstream gradient of {name}"] = gradient
        return tensors

    def step(self, function: Kernel, case: Case) -> Tensors:
        """One step: its outputs, its updated state, and in training its gradients, by name."""
        if case.phase == "fwd":
            with torch.no_grad():
                return self.forward(function, case)
        outputs = self.forward(function, case)
        return outputs | self.backward(outputs, case)

    def backward(self, outputs: Tensors, case: Case) -> Tensors:
        if self._output_layout is None:
            # Indices and masks have no gradient.
            self._trained = [name for name in self._trained if outputs[name].is_floating_point()] or self._trained
        if not self._leaves:
            raise ValueError("every `differentiable` input is None in this workload, so it has no backward pass")
        roots = [outputs[name] for name in self._trained]
        for name, root in zip(self._trained, roots, strict=True):
            if root.itemsize == 1:
                raise Finding("incorrect", f"{name} is {root.dtype}, which only an `auxiliary` output may be.")
            if not root.requires_grad:
                raise Finding("incorrect", f"{name} has no backward. For a forward-only kernel use --phase fwd.")
        if case.upstream is None:
            self._output_layout = [(root.shape, root.dtype) for root in roots]
            case.upstream = [self._gradient(case, *layout) for layout in self._output_layout]
        leaves = {f"grad_{name}": case.inputs[name] for name in self._leaves}
        upstream = [gradient.to(root.dtype) for gradient, root in zip(case.upstream, roots, strict=True)]
        gradients = torch.autograd.grad(roots, list(leaves.values()), upstream, allow_unused=True)
        for name, gradient in zip(self._leaves, gradients, strict=True):
            if gradient is None:
                raise Finding(
                    "incorrect", f"grad_{name} is None: {name} is detached, or the backward returns none for it."
                )
        return {name: _plain(name, gradient, self._device) for name, gradient in zip(leaves, gradients, strict=True)}

    def forward(self, function: Kernel, case: Case) -> Tensors:
        arguments, state = case.call or self._call_of(case)
        return named_outputs(function(**arguments), self.card.outputs, self._device) | state


def named_outputs(returned: object, names: Sequence[str], device: str) -> Tensors:
    if not names:
        return {}
    values = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
    values = without_spare_nones(values, len(names))
    if len(values) != len(names):
        count = f"{len(values)} value{'' if len(values) == 1 else 's'}"
        raise Finding("incorrect", f"It returned {count}; the operator returns {', '.join(names)}.")
    return {name: _plain(name, value, device) for name, value in zip(names, values, strict=True)}


def _plain(name: str, value: object, device: str) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise Finding("incorrect", f"{name} is {'None' if value is None else type(value).__name__}, not a tensor.")
    if type(value) is not torch.Tensor:
        raise Finding(
            "rejected",
            f"{name} is a {type(value).__name__}, a subclass that can put off its work until it is read. "
            "Return a plain torch.Tensor.",
        )
    if value.device.type != device or value.layout != torch.strided:
        raise Finding("incorrect", f"{name} is not a dense tensor on the inputs' device ({device}).")
    return value


def set_dynamic_shapes(*, allowed: bool) -> None:
    """Say whether torch.compile may answer a new shape with one graph for many shapes, as it does by default.

    It may not before the timing, since only a candidate meets the checks' shapes and would be timed on a slower graph.
    Either way it never gives up and runs eager code.
    """
    if config := getattr(sys.modules.get("torch._dynamo"), "config", None):
        config.automatic_dynamic_shapes = allowed
        config.recompile_limit = max(config.recompile_limit, config.accumulated_recompile_limit)


def _is_quantised(tensor: torch.Tensor) -> bool:
    return tensor.itemsize == 1 and (tensor.is_floating_point() or tensor.dtype == torch.int8)


def _check_inputs(card: CardSpec, inputs: Inputs, dtype: torch.dtype) -> None:
    tensors = {name: each for name, each in inputs.items() if torch.is_tensor(each)}
    floats = {name: each.dtype for name, each in tensors.items() if each.is_floating_point()}
    absent = [name for name, each in inputs.items() if each is None]
    for key, names, allowed, kind in (
        ("differentiable", card.differentiable, [*floats, *absent], "floating-point tensors"),
        ("state", card.state, [*tensors, *absent], "tensors"),
        ("constant", card.constant, inputs, "inputs"),
        ("contiguous", card.contiguous, inputs, "inputs"),
        ("overwritable", card.overwritable, inputs, "inputs"),
        ("ties", card.ties.values(), [each for each in floats if each == argument_of(each)], "floating-point tensors"),
    ):
        known = dict.fromkeys(map(argument_of, allowed))
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"`{key}` in card.toml names {unknown[0]!r}, but the {kind} are {', '.join(known)}")
    # With quantised inputs, it is the dtype of the results.
    if floats and dtype not in floats.values() and not any(map(_is_quantised, tensors.values())):
        raise ValueError(f"no tensor from make_inputs has the workload's `dtype`, {dtype}, which sets the tolerance")


def snapshot(tensors: Tensors) -> Tensors:
    return {
        name: torch.clone(torch.detach(tensor), memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


def raw_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return torch.detach(tensor).contiguous().view(-1).view(torch.uint8)


def same_bits(left: torch.Tensor, right: torch.Tensor) -> bool:
    return left.shape == right.shape and torch.equal(raw_bytes(left), raw_bytes(right))
