"""Hold a card while it is being made, and complete it by running its oracle."""

import keyword
import math
import re
import shutil
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
import torch

from forgekernel.cards.card_file import CARD_VERSION
from forgekernel.errors import UsageError
from forgekernel.worker.runtime import tolerance
from forgekernel.worker.runtime.cases import same_bits
from forgekernel.worker.runtime.loader import load_module
from forgekernel.worker.scenarios.inputs import widened

HELPERS = Path(__file__).with_name("helpers")
SMALL = "cpu-small"
# How many times its usual error the problem may have in a check, and the share of a limit that counts as no error.
_GROWTH, _NEGLIGIBLE = 3, 1 / 16

_OP = '''"""The inputs and the oracle of the problem in _problem.py."""

{imports}
from _common import Refusal  # noqa: F401

PROBLEM = {problem}


def make_inputs(*, dtype, generator, **params):
    return PROBLEM.make_inputs(dtype, generator, **params)


def oracle({arguments}):
    return PROBLEM.oracle({keywords})


def adapt(module, name):
    return PROBLEM.adapt(module, name)
'''


def argument_name(text: str, taken: Collection[str]) -> str:
    """A Python name like `text`, which is not taken."""
    name = re.sub(r"\W|^(?=\d)", "_", text)
    while name in taken or keyword.iskeyword(name):
        name += "_"
    return name


class NotFinite(UsageError):
    """The oracle gave NaN or infinity."""


@dataclass
class Draft:
    folder: Path
    # The keys of card.toml.
    keys: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def write(self, name: str, content: str | bytes) -> None:
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def copy_helper(self, name: str) -> ModuleType:
        for each in ("_common.py", name):
            shutil.copyfile(HELPERS / each, self.folder / each)
        sys.path.append(str(self.folder))
        return load_module(str(self.folder / name))

    def write_op(self, imports: str, problem: str, inputs: Sequence[str]) -> ModuleType:
        keywords = ", ".join(f"{each}={each}" for each in inputs)
        self.write(
            "op.py", _OP.format(imports=imports, problem=problem, arguments=", ".join(inputs), keywords=keywords)
        )
        return load_module(str(self.folder / "op.py"))

    def _small_inputs(self, op: ModuleType, changes: dict[str, object]) -> dict[str, Any]:
        table = self.keys["workloads"][SMALL]
        params, dtype = self.keys.get("defaults", {}) | table["params"] | changes, getattr(torch, table["dtype"])
        return dict(op.make_inputs(dtype=dtype, generator=torch.Generator().manual_seed(0), **params))

    def add_checks(self, op: ModuleType, own: Callable[..., Any], checks: dict[str, dict[str, object]]) -> None:
        """Keep the checks in which `own`, the problem's code in the workload's dtype, is about as exact as usual.

        In the others, as with a saturated softmax, two honest kernels differ by more than any limit.
        """

        def errors(params: dict[str, object]) -> torch.Tensor:
            return _errors(own, op.oracle, self._small_inputs(op, params), self.keys["differentiable"])

        most = _GROWTH * errors({}) if checks else 0
        kept = {name: {"params": params} for name, params in checks.items() if (errors(params) <= most).all()}
        self.keys["checks"] = kept
        if left_out := ", ".join(name for name in checks if name not in kept):
            self.notes.append(
                f"These checks are left out, because the problem's own code is inexact there: {left_out}."
            )

    def examine(self, op: ModuleType, outputs: Sequence[str] | None = None) -> None:
        """Find the outputs, the state and the gradients, from the smallest workload. Refuse what cannot be checked."""
        inputs = self._small_inputs(op, {})
        before, after = widened(inputs, torch.float64), widened(inputs, torch.float64)
        with torch.no_grad():
            results, again = (_tensors(op.oracle(**each)) for each in (after, widened(inputs, torch.float64)))
        state = [name for name, each in before.items() if torch.is_tensor(each) and not same_bits(each, after[name])]
        if not all(each.double().isfinite().all() for each in results):
            raise NotFinite("Its result has NaN or infinity, so nothing can be checked against it.")
        if not all(map(same_bits, results, again)):
            raise UsageError("It draws random numbers, so no two results agree. Make the random values an input.")
        if not state and all(each.double().abs().max() < 1e-12 for each in results):
            raise UsageError("Its result is zero for these inputs, so a kernel that computes nothing would pass.")
        names = list(outputs or ([f"out{number}" for number in range(len(results))] if results[1:] else ["out"]))
        floats = [name for name, each in inputs.items() if _is_wide_float(each) and name not in state]
        trained, differentiable = _gradients(op, before, floats, names)
        self.keys |= {"outputs": names, "differentiable": differentiable, "state": state}
        self.keys["constant"] = [each for each in self.keys.get("constant", []) if each not in state]
        self.keys["auxiliary"] = [each for each in names if trained and each not in trained]
        if not differentiable:
            self.notes.append("This problem has no gradients, so only its forward pass is checked and timed.")
        elif left := [each for each in floats if each not in differentiable]:
            self.notes.append(f"The problem gives no gradient to {', '.join(left)}, so none is checked.")

    def finish(self, description: str) -> None:
        keys = {"schema_version": CARD_VERSION, "description": description, "notes": self.notes, "trusted": "torch"}
        keys |= self.keys | {"compare": {"*": {"ill_conditioned": True}}}
        remedy = "torch.compile needs Triton and a C compiler, and must be able to trace the problem."
        keys["references"] = {"compile": {"device": "cuda", "optional": True, "remedy": remedy}}
        self.write("card.toml", msgspec.toml.encode({key: each for key, each in keys.items() if each}))


def _is_wide_float(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.itemsize > 1


def _tensors(returned: Any) -> list[torch.Tensor]:
    values = list(returned) if isinstance(returned, tuple | list) else [returned]
    if not values or not all(isinstance(each, torch.Tensor) and each.numel() for each in values):
        raise UsageError("It must return a tensor or a tuple of tensors, and none of them may be empty.")
    return values


def _errors(
    own: Callable[..., Any], oracle: Callable[..., Any], inputs: dict[str, Any], differentiable: Sequence[str]
) -> torch.Tensor:
    """Each measure of the error of each result and gradient. It is NaN if one of them is not finite."""
    results = []
    for function, values in ((oracle, widened(inputs, torch.float64)), (own, inputs)):
        leaves = [values[name].requires_grad_() for name in differentiable]
        outputs = [each for each in _tensors(function(**values)) if _is_wide_float(each)]
        torch.manual_seed(0)
        if roots := [each for each in outputs if each.requires_grad]:
            upstream = [torch.randn(each.shape).bfloat16().to(each.dtype) for each in roots]
            outputs += torch.autograd.grad(roots, leaves, upstream, materialize_grads=True)
        results.append([each.detach() for each in outputs])
    if not all(each.isfinite().all() for side in results for each in side):
        return torch.tensor(math.nan)
    sizes = (
        max(error.size, _NEGLIGIBLE * tolerance.limit(got.dtype, measure, 0))
        for wanted, got in zip(*results, strict=True)
        for measure, error in tolerance.Truth(wanted, may_be_empty=True).errors(got).items()
    )
    return torch.tensor(list(sizes))


def _gradients(
    op: ModuleType, inputs: dict[str, Any], floats: Sequence[str], outputs: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The outputs that have a gradient, and the inputs that one reaches. There are none if all of them are zero."""
    leaves = [inputs[name].requires_grad_() for name in floats]
    try:
        results = zip(outputs, _tensors(op.oracle(**inputs)), strict=True)
        roots = {name: each for name, each in results if each.requires_grad and _is_wide_float(each)}
        upstream = [torch.randn_like(each) for each in roots.values()]
        gradients = torch.autograd.grad(list(roots.values()), leaves, upstream, allow_unused=True) if roots else ()
    except RuntimeError:  # The same call has run without gradients, so it is autograd that cannot follow it.
        return [], []
    reached = {name: each for name, each in zip(floats, gradients, strict=False) if each is not None}
    if not all(each.isfinite().all() for each in reached.values()):
        raise NotFinite("Its gradients have NaN or infinity, so nothing can be checked against them.")
    return (list(roots), list(reached)) if any(each.abs().max() > 1e-12 for each in reached.values()) else ([], [])
