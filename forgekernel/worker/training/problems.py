"""Write down what a site computes, as a problem in KernelBench's form from which `forge new` makes a card.

The problem holds the site's traced operations and imports none of the user's code. So the card's oracle stays as it
is when the user puts a kernel into the model.
"""

import keyword
import pprint
import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from ..protocol.training import PROBLEM_MARK
from . import CannotStudy, checking, variations
from .calls import OUT, Call, Modes, run_alone
from .sites import Site
from .values import Tensors, tensors_in, with_tensors

_PROBLEM = '''{mark} {site}. A kernel for it is a function `run({names})`."""

from math import inf, nan  # noqa: F401

import torch

# Python in the site that chooses by a size has been traced only for these.
{sizes}
# Unless it is 0, that input is about this power of ten in size.
{exponents}
forge_dtype = "{dtype}"
forge_checks = {checks}
forge_notes = {notes}


class Model(torch.nn.Module):
{forward}


def size(usual, exponent):
    return 10.0**exponent if exponent else usual


def get_init_inputs():
    return []


def get_inputs():
    return [
{inputs}
    ]
'''
_TAKEN = {"self", "torch", "inf", "nan", "init", "dtype", "generator"}
# An epsilon shows with tiny inputs, a clamp with large ones, and an exponential that overflows with huge ones.
_EXPONENTS = {"tiny": -3, "large": 1, "huge": 2}


def _names(call: Call) -> list[str]:
    """A name for each tensor. Those of a method's own module lose the `self.` in front."""
    first, value = next(iter(call.arguments.items()))
    prefix, names = f"{first}." if isinstance(value, torch.nn.Module) else "", list[str]()
    for path in call.tensors():
        name = re.sub(r"\W+", "_", path.removeprefix(prefix)).strip("_")
        while not name.isidentifier() or name in (*names, *_TAKEN) or keyword.iskeyword(name):
            name = f"the_{name}"
        names.append(name)
    return names


def _in_one_dtype(site: Site, call: Call) -> tuple[Call, torch.dtype]:
    """A card's workload has one dtype, and no autocast. Every output gets an upstream gradient."""
    outputs = run_alone(site.run, call, backward=False).results
    call = replace(call, modes=Modes(True, {}))
    dtype = checking.precision(call, outputs)
    floats = {name: each for name, each in call.tensors().items() if each.is_floating_point()}
    if not (floats and outputs):
        raise CannotStudy("It takes no floating-point tensor, or returns no tensor.")
    converted = {name: each.detach().to(dtype).requires_grad_(each.requires_grad) for name, each in floats.items()}
    upstream = {name: torch.randn_like(each) for name, each in outputs.items() if each.is_floating_point()}
    return replace(call.with_tensors(converted), upstream=upstream), dtype


def _traced(site: Site, call: Call) -> fx.GraphModule:
    from torch.fx.experimental import _config
    from torch.fx.experimental.proxy_tensor import make_fx

    tensors = call.tensors()

    def flat(*values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(tensors_in(site.run(call.with_tensors(dict(zip(tensors, values, strict=True)))), OUT).values())

    examples = (torch.empty(each.shape, dtype=each.dtype, device=each.device) for each in tensors.values())
    # Two sizes that are equal only by chance must stay two parameters.
    with _config.patch(use_duck_shape=False):  # type: ignore[attr-defined]
        trace = make_fx(flat, tracing_mode="symbolic", pre_dispatch=True, _allow_non_fake_inputs=True)
        traced: fx.GraphModule = trace(*examples)
    return traced


def _forward(traced: fx.GraphModule, tensors: Tensors, dtype: torch.dtype) -> str:
    """The graph's code, with an input's device and 16-bit dtype in place of those that were traced."""
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    inputs = {name: graph.placeholder(name) for name in tensors}
    floats = [name for name, each in tensors.items() if each.is_floating_point()]
    # Training asks for no gradient of a buffer or a mask.
    inputs |= {name: graph.call_method("detach", (inputs[name],)) for name in floats if not tensors[name].requires_grad}
    copies.update(zip(traced.graph.find_nodes(op="placeholder"), inputs.values(), strict=True))
    device, own_dtype = (
        graph.create_node("call_function", getattr, (inputs[floats[0]], name), name=f"own_{name}")
        for name in ("device", "dtype")
    )

    def general(value: Any) -> Any:
        if isinstance(value, torch.device):
            return device
        return own_dtype if value is dtype and dtype.itemsize == 2 else value

    for node in (each for each in traced.graph.nodes if each.op != "placeholder"):
        if node.op == "get_attr":
            if (constant := getattr(traced, node.target)).dim():
                raise CannotStudy("It uses a tensor that is neither an argument nor an attribute of its module.")
            copy = graph.call_function(torch.scalar_tensor, (constant.item(),), {"dtype": constant.dtype})
        else:
            copy = graph.node_copy(node, copies.__getitem__)
        copy.args, copy.kwargs = fx.node.map_aggregate((copy.args, copy.kwargs), general)
        copies[node] = copy
    for unused in (each for each in (device, own_dtype) if not each.users):
        graph.erase_node(unused)
    # The rest of a line after a semicolon only frees names.
    lines = (line.partition(";  ")[0] for line in graph.python_code("self").src.strip().splitlines())
    return textwrap.indent("\n".join(lines).rstrip(), "    ")


def _random_like(tensor: torch.Tensor, shape: str, sizes: dict[str, int], exponent: str | None) -> str:
    """Of the real values, only their mean and deviation or their bound are written down."""
    if tensor.is_floating_point():
        values = tensor.detach().float()
        deviation, mean = (float(each.nan_to_num()) for each in torch.std_mean(values[values.isfinite()], correction=0))
        # An import draws from a normal distribution in place of `rand`, unless that makes the result NaN.
        usual = f"{deviation or 0.25:.2g}"
        if exponent:
            return f"(torch.rand({shape}) + {mean / float(usual):.2g}) * size({usual}, {exponent})"
        return f"torch.rand({shape}) * {usual} + {mean:.2g}"
    if tensor.dtype == torch.bool:
        return f"torch.randint(2, {shape}).bool()"
    # An index must stay below the size that it indexes when that size changes.
    above = [name for name, size in sizes.items() if size > tensor.max()]
    bound = min(above, key=sizes.__getitem__) if above else int(tensor.max()) + 1
    return f"torch.randint({bound}, {shape}, dtype={tensor.dtype})"


def _notes(real: Call, dtype: torch.dtype) -> list[str]:
    """What the card cannot show of the real call."""
    notes, tensors = [], real.tensors()
    if real.modes.autocast or any(each.is_floating_point() and each.dtype != dtype for each in tensors.values()):
        notes.append("The site ran under autocast or with mixed dtypes, and this card has one dtype and no autocast.")
    if plain := [f"{name} = {each}" for name, each in real.arguments.items() if isinstance(each, int | float)]:
        notes.append(f"The card holds only for {', '.join(plain)}.")
    if not all(each.is_floating_point() and each.isfinite().all() for each in tensors.values()):
        notes.append(
            "Its indices and masks are random, and lack any order, padding or infinity that the real ones have."
        )
    return [*notes, "Confirm a kernel on the real calls with `forge step --swap`."] if notes else []


def _text(site: Site, call: Call, traced: fx.GraphModule, dtype: torch.dtype, notes: Sequence[str]) -> str:
    names, sizes, symbols = _names(call), dict[str, int](), dict[str, str]()
    tensors, given = dict(zip(names, call.tensors().values(), strict=True)), tensors_in(call.arguments, modules=False)
    varied = (name for name, path in zip(names, call.tensors(), strict=True) if path in given)
    exponents = {name: f"{name}_exponent" for name in varied if tensors[name].is_floating_point()}
    checks = {f"{word}-{name}": {key: power} for name, key in exponents.items() for word, power in _EXPONENTS.items()}
    shapes = [each.meta["val"].shape for each in traced.graph.find_nodes(op="placeholder")]
    for name, shape, tensor in zip(names, shapes, tensors.values(), strict=True):
        for axis, symbol in enumerate(map(str, shape)):
            if symbol.isidentifier() and symbol not in symbols:
                symbols[symbol] = f"{name}_dim{axis}"
                sizes[symbols[symbol]] = tensor.shape[axis]
    texts = (re.sub(r"s\d+", lambda found: symbols[found[0]], f"[{', '.join(map(str, each))}]") for each in shapes)
    inputs = [
        _random_like(tensors[name], shape, sizes, exponents.get(name)) for name, shape in zip(names, texts, strict=True)
    ]
    return _PROBLEM.format(
        mark=PROBLEM_MARK,
        site=site.name,
        sizes="\n".join(f"{name} = {size}" for name, size in sizes.items()),
        dtype=str(dtype).removeprefix("torch."),
        names=", ".join(names),
        exponents="\n".join(f"{each} = 0" for each in exponents.values()),
        checks=pprint.pformat(checks, sort_dicts=False),
        notes=pprint.pformat(list(notes), width=120),
        forward=_forward(traced, tensors, dtype),
        inputs="\n".join(f"        {each}," for each in inputs),
    )


def problem_of(site: Site, real: Call) -> str:
    """Raises if the site cannot be traced, or if the trace computes anything else than the site does."""
    call, dtype = _in_one_dtype(site, real)
    usual = run_alone(site.run, call, backward=False)
    if checking.is_random(site.run, call, usual):
        raise CannotStudy("It draws random numbers. Set its dropout to 0 for the capture.")
    other = variations.with_other_values(call)
    text, module = _text(site, other, _traced(site, call), dtype, _notes(real, dtype)), dict[str, Any]()
    exec(text, module)

    def run(call: Call) -> object:
        results = module["Model"]()(*call.tensors().values())
        return with_tensors(usual.returned, dict(zip(tensors_in(usual.returned, OUT), results, strict=True)), OUT)

    for trial in (call, variations.scaled(other, variations.TINY), variations.scaled(other, variations.LARGE)):
        if faults := checking.Expected(site.run, None, trial).check(run).faults:
            raise CannotStudy(f"Its trace computes something else, as with a custom kernel or backward. {faults[0]}")
    return text
