"""Hold one call of a site, and run it again by itself, with its gradients."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from ..runtime.cases import same_bits
from .values import Tensors, strided_copy, tensors_in, traced_copy, with_tensors

Function = Callable[..., Any]
OUT = "out"
_LAYER_NUMBER = re.compile(r"\.layer_(id|idx|index|number)$")


def on_upstream(result: object, handle: Callable[[str, torch.Tensor], torch.Tensor | None]) -> None:
    """In the backward pass, `handle` gets each output's path and upstream gradient, and may return another gradient."""
    for name, output in tensors_in(result, OUT).items():
        if output.grad_fn:
            output.register_hook(lambda grad, name=name: None if grad is None else handle(name, grad))


class Modes(NamedTuple):
    """Autograd's mode, and the dtype of autocast on each device where it is on."""

    grad: bool
    autocast: dict[str, torch.dtype]

    @staticmethod
    def now() -> "Modes":
        devices = (each for each in ("cpu", "cuda") if torch.is_autocast_enabled(each))
        return Modes(torch.is_grad_enabled(), {each: torch.get_autocast_dtype(each) for each in devices})

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self.grad))
            for device, dtype in self.autocast.items():
                stack.enter_context(torch.autocast(device, dtype))
            yield


@dataclass(frozen=True)
class Call:
    # By name. The first `positional` were passed by position.
    arguments: dict[str, Any]
    positional: int
    modes: Modes
    # By the path of an output. It is filled in during the backward pass.
    upstream: Tensors = field(default_factory=dict)

    @staticmethod
    def of(names: Sequence[str], args: Sequence[object], kwargs: Mapping[str, object]) -> "Call":
        named = {names[place] if place < len(names) else f"argument{place}": each for place, each in enumerate(args)}
        return Call(named | dict(kwargs), len(args), Modes.now())

    def tensors(self) -> Tensors:
        return tensors_in(self.arguments)

    def with_tensors(self, new: Tensors) -> "Call":
        return replace(self, arguments=with_tensors(self.arguments, new))

    def kept(self, copy: Callable[[torch.Tensor], torch.Tensor] = strided_copy) -> "Call":
        """A copy that holds no part of the step's graph."""
        old = self.tensors()
        return self.with_tensors({name: copy(each).requires_grad_(each.requires_grad) for name, each in old.items()})

    def invoke(self, function: Function) -> Any:
        items = list(self.arguments.items())
        return function(*(each for _, each in items[: self.positional]), **dict(items[self.positional :]))

    def keep_upstream_of(self, result: object, copy: Callable[[torch.Tensor], torch.Tensor] = strided_copy) -> None:
        on_upstream(result, lambda name, grad: self.upstream.update({name: copy(grad)}))

    def settings(self) -> dict[str, object]:
        """The plain values among its arguments and their modules' attributes, apart from a layer's number."""
        modules = {name: each for name, each in self.arguments.items() if isinstance(each, torch.nn.Module)}
        inner = {f"{name}.{key}": each for name, module in modules.items() for key, each in vars(module).items()}
        values = (each for each in (self.arguments | inner).items() if not _LAYER_NUMBER.search(each[0]))
        return {name: each for name, each in values if each is None or isinstance(each, bool | int | float | str)}

    def key(self) -> tuple[object, ...]:
        """Calls with the same key compute the same function, as far as can be seen from outside."""
        shapes = ((name, each.shape, each.dtype) for name, each in self.tensors().items())
        return *shapes, *self.settings().items()


# Computes a site's result from one of its calls.
Runner = Callable[[Call], Any]


class Write(NamedTuple):
    # The path of an input, or of the output whose upstream gradient it is.
    name: str
    backward: bool

    def by(self, writer: str) -> str:
        is_upstream = re.match(rf"{OUT}\b", self.name)
        what = f"the upstream gradient of {self.name}" if is_upstream else self.name
        return f"{writer} writes over {what}{' in the backward pass' if self.backward else ''}"


class Ran(NamedTuple):
    # What the function returned, with tensors that hold no data, and those tensors and the gradients by name.
    returned: Any
    results: Tensors
    # The inputs that the forward pass has changed, and the inputs and upstream gradients that the backward pass has.
    written_forward: Tensors
    written_backward: list[str]

    @property
    def writes(self) -> list[Write]:
        return [
            *(Write(each, False) for each in self.written_forward),
            *(Write(each, True) for each in self.written_backward),
        ]


def run_alone(
    run: Runner, call: Call, dtype: torch.dtype | None = None, *, backward: bool = True, seed: int = 0
) -> Ran:
    """Run it on copies of the call's tensors. With `dtype`, they are converted, and autocast is off."""

    def leaf_for(tensor: torch.Tensor) -> torch.Tensor:
        """It only collects the gradient. A second copy of a model's logits in float64 would not fit on the GPU."""
        one = tensor.new_zeros((), dtype=dtype if tensor.is_floating_point() else None)
        return one.expand(tensor.shape).requires_grad_(tensor.requires_grad)

    def written(copies: Tensors, originals: Tensors) -> Tensors:
        pairs = ((name, each.detach(), originals[name]) for name, each in copies.items())
        return {name: each for name, each, old in pairs if not same_bits(each.to(old.dtype), old)}

    real = call.tensors()
    leaves = {name: leaf_for(each) for name, each in real.items()}
    torch.manual_seed(seed)
    with Modes(call.modes.grad, {} if dtype else call.modes.autocast).entered():
        inputs = {name: traced_copy(real[name], each) for name, each in leaves.items()}
        returned = run(call.with_tensors(inputs))
    outputs = tensors_in(returned, OUT)
    results = {name: each.detach().clone() for name, each in outputs.items()}
    returned = with_tensors(returned, {name: each.detach().to("meta") for name, each in outputs.items()}, OUT)
    forward = {name: each.clone() for name, each in written(inputs, real).items()}
    wanted = {name: each for name, each in leaves.items() if each.requires_grad}
    if not (backward and call.upstream and wanted):
        return Ran(returned, results, forward, [])
    fitting = (name for name, each in call.upstream.items() if name in outputs and outputs[name].shape == each.shape)
    given = {name: call.upstream[name].to(outputs[name].dtype) for name in fitting if outputs[name].requires_grad}
    upstream = {name: strided_copy(each) for name, each in given.items()}
    if upstream:
        # `autograd.grad` would not do for a site that uses reentrant checkpointing.
        torch.autograd.backward([outputs[name] for name in upstream], list(upstream.values()))
    for name, leaf in wanted.items():
        results[f"grad_{name}"] = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad.to_dense()
    later = written(inputs | upstream, real | given)
    return Ran(returned, results, forward, [name for name in later if name not in forward])


@contextlib.contextmanager
def noticing_triton() -> Iterator[set[bool]]:
    """The set gains True if this thread launches a Triton kernel, which compiles anew for each other dtype."""
    seen = set[bool]()
    sys.setprofile(lambda frame, *_: seen.add(frame.f_globals.get("__name__", "").startswith("triton.runtime.")))
    try:
        yield seen
    finally:
        sys.setprofile(None)
