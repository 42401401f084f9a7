"""Make a site of the code between a module's layers, such as the gating in `down(act(gate(x)) * up(x))`."""

import collections
import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .calls import Call, Modes
from .sites import BETWEEN, Handler, Site
from .tape import Step
from .values import with_tensors

Module = torch.nn.Module


class Layers(NamedTuple):
    """By name. The `first` take the module's input, and the `last` gives its result."""

    first: list[str]
    last: str
    # A copy of the module without these layers.
    rest: Module


class InnerSite(Site):
    """Its arguments are the rest of the module and the results of the first layers. It returns the last one's input."""

    def __init__(self, outer: Site, layers: dict[Module, Layers]) -> None:
        super().__init__(outer.name + BETWEEN, self, "_between")
        self._outer, self._whole, self._layers = outer, outer.original, layers

    def _between(self, module: Any, /, **results: torch.Tensor) -> object:
        stand_in = copy.copy(module)
        vars(stand_in).update({name: lambda _, each=each: each for name, each in results.items()})
        return self._whole(stand_in, None)

    def divided(self, handler: Handler, module: Module, x: torch.Tensor) -> Any:
        first, last, rest = self._layers[module]
        results = {name: getattr(module, name)(x) for name in first}
        return getattr(module, last)(handler(self, Call({"self": rest, **results}, 1, Modes.now())))

    @contextlib.contextmanager
    def intercepted(self, handler: Handler) -> Iterator[None]:
        def forward(module: Module, /, *args: Any, **kwargs: Any) -> object:
            given = [*args, *kwargs.values()]
            if module in self._layers and len(given) == 1:
                return self.divided(handler, module, given[0])
            return self._whole(module, *args, **kwargs)

        outer = self._outer
        outer.original = forward
        try:
            with contextlib.nullcontext() if outer.is_intercepted else outer.intercepted(Site.run):
                yield
        finally:
            outer.original = self._whole


def _with_weights(module: Module) -> dict[str, Module]:
    return {name: each for name, each in module.named_children() if any(True for _ in each.parameters())}


def _layers_of(outer: Site, call: Call) -> Layers | None:
    """They count only if the module, when it is divided at them, gives the very same result."""
    (module, x), order = call.arguments.values(), list[str]()
    with contextlib.ExitStack() as hooks:
        for name, layer in _with_weights(module).items():
            hooks.enter_context(layer.register_forward_pre_hook(lambda *_, name=name: order.append(name)))
        wanted = outer.run(call)
    *first, last = order
    rest = with_tensors(module, dict.fromkeys(order))
    vars(rest)[last] = lambda given: given
    layers = Layers(first, last, rest)
    return layers if torch.equal(InnerSite(outer, {module: layers}).divided(Site.run, module, x), wanted) else None


def inner_sites(step: Step, sites: Sequence[Site]) -> list[Site]:
    """Run the step once, and try each module that takes one tensor and has two or three layers."""
    by_forward, calls = {each.target: each for each in sites}, dict[Module, tuple[Site, Call]]()

    def keep(module: Module, args: tuple[object, ...]) -> None:
        outer = by_forward.get(type(module).forward)
        if outer and len(args) == 1 and torch.is_tensor(args[0]) and len(_with_weights(module)) in (2, 3):
            calls[module] = outer, outer.call((module, args[0].detach()), {})

    step.prepare()
    with torch.nn.modules.module.register_module_forward_pre_hook(keep):
        step.run()
    found = collections.defaultdict[Site, dict[Module, Layers]](dict)
    for module, (outer, call) in calls.items():
        # A module of another form raises.
        with contextlib.suppress(Exception), call.modes._replace(grad=False).entered():
            if layers := _layers_of(outer, call):
                found[outer][module] = layers
    return [InnerSite(outer, layers) for outer, layers in found.items()]
