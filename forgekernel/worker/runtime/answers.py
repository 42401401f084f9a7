"""Hold the oracle's results for one step, and compare a kernel's results with them."""

import functools
import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import torch

from ..protocol.cards import CardSpec
from ..protocol.findings import Finding, FindingRecord, TensorError
from ..protocol.runtime import TensorLayout
from ..scenarios.inputs import argument_of, flattened, nested, tensors_of
from ..scenarios.ties import breaking_ties
from . import conditioning, tolerance
from .cases import Inputs, Kernel, Tensors, same_bits
from .comparisons import Exact, Expected, Rounded, expected, objection
from .tensor_channel import dtype_name

# A result this much smaller than usual has cancelled to nothing, and rounding errors are measured by the usual size.
_VANISHING = 1e-3
# A gradient this much smaller than the largest is zero but for the oracle's rounding, as that of a bias before a norm.
_CANCELLED = 1e-10


class Answers:
    """`solve` runs the step with the given function as its oracle. `inputs` are the kernel's, before the step.

    A scenario may have empty results, and gives the `usual_sizes` of those of the plain call.
    """

    def __init__(
        self,
        card: CardSpec,
        op: ModuleType,
        solve: Callable[[Kernel], Tensors],
        inputs: Inputs,
        usual_sizes: Mapping[str, float] | None = None,
    ) -> None:
        self._card, self._op, self._solve, self._usual_sizes = card, op, solve, usual_sizes
        self._exact = self._solved(op.oracle)
        self._before = {name: each.detach() for name, each in tensors_of(card.state, inputs).items()}
        self.functions = {name: each for name in self._exact if (each := card.comparison_of(name).function)}
        self._arguments = nested(inputs) if self.functions else {}
        # What the step must leave as it was.
        self.read_only: Tensors = {}
        self.truths: dict[str, Expected] = {}
        # The keyword arguments of `expected`, by result.
        self.forms: dict[str, dict[str, Any]] = {}
        self.dtypes: dict[str, list[str]] = {}
        # By result and measure.
        self.limits: dict[str, dict[str, float]] = {}
        # The results on which the trusted reference is itself over a limit.
        self.disputed: set[str] = set()
        # For the ill-conditioned results. They take eight more runs of the oracle, so they are found only when needed.
        self._allowances: Tensors = {}

    def _solved(self, oracle: Kernel) -> Tensors:
        return {name: each.detach() for name, each in self._solve(oracle).items()}

    @property
    def size_bytes(self) -> int:
        held = (self._exact, self._allowances, self.read_only, self._before, self._before)
        return sum(each.nbytes for tensors in held for each in tensors.values())

    def not_finite(self) -> list[str]:
        wide = ((name, each.float() if each.itemsize == 1 else each) for name, each in self._exact.items())
        return [name for name, each in wide if not each.isfinite().all()]

    def size_of(self, name: str) -> float:
        """The mean magnitude of a result. For state, that of its change."""
        values = self._exact[name].double()
        return float((values - self._before[name].double() if name in self._before else values).abs().mean())

    @functools.cached_property
    def _gradient_sizes(self) -> dict[str, float]:
        return {
            name: self.size_of(name) for name, each in self._exact.items() if name.startswith("grad_") and each.numel()
        }

    def _form(self, name: str, dtype: torch.dtype) -> dict[str, Any]:
        own, growth, least_scale = self._card.comparison_of(name), 1.0, 0.0
        if self._usual_sizes and (usual := self._usual_sizes.get(name)):
            size = self.size_of(name) if self._exact[name].numel() else 0.0
            least_scale = usual if size < _VANISHING * usual else 0.0
            # The card's `atol` is meant for values of the usual size, and a loss scale makes them far larger.
            growth = max(1.0, size / usual) if dtype.is_floating_point else 1.0
        if own.ill_conditioned and name in self._gradient_sizes:
            largest = max(self._gradient_sizes.values())
            if self._gradient_sizes[name] < _CANCELLED * largest:
                least_scale = largest
        form: dict[str, Any] = {"dtype": dtype, "least_scale": least_scale, "stochastic": own.stochastic}
        if own.atol is not None or own.rtol is not None:
            form["tolerance"] = ((own.atol or 0.0) * growth, own.rtol or 0.0)
        return form

    def _require_alike(self, name: str, exact: torch.Tensor, trusted: torch.Tensor) -> None:
        if exact.is_complex() or (self._usual_sizes is None and not exact.numel()):
            raise ValueError("each result of the oracle must be a tensor of real numbers that is not empty")
        if trusted.shape != exact.shape:
            raise ValueError(f"the trusted reference and the oracle disagree on the shape of {name}")
        is_tolerant = "tolerance" in self.forms[name] or name in self.functions
        if trusted.is_floating_point() != exact.is_floating_point() and not is_tolerant:
            raise ValueError(
                f"{name} is {exact.dtype} from the oracle and {trusted.dtype} from the trusted reference. Return "
                "integers from both, or floating-point numbers from both"
            )
        if name in self.functions and not callable(getattr(self._op, self.functions[name], None)):
            raise ValueError(f"op.py does not define {self.functions[name]}, which card.toml names as a `function`")
        if name in self._card.ties and trusted.is_floating_point():
            raise ValueError(f"`ties` in card.toml is for indices and masks, but {name} is {trusted.dtype}")

    def calibrate(self, trusted: Tensors, dtype: torch.dtype) -> dict[str, dict[str, float]]:
        """Allow a kernel the trusted reference's dtypes, and return its errors. `dtype` is the workload's."""
        self._dtype = dtype
        for name, tensor in trusted.items():
            self.forms[name] = self._form(name, tensor.dtype)
            self._require_alike(name, self._exact[name], tensor)
            # Libraries differ on whether a loss comes back in float32 or in the inputs' dtype.
            is_loss = (tensor.dim() == 0 or name == "loss") and tensor.is_floating_point() and name not in self._before
            self.dtypes[name] = sorted(map(dtype_name, {tensor.dtype, *([torch.float32, dtype] if is_loss else [])}))
        unchanged = [name for name, each in self._before.items() if not self.size_of(name) and each.numel()]
        if unchanged and len(unchanged) == len(self._before):
            for name in (each for each in unchanged if not same_bits(trusted[each], self._before[each])):
                raise ValueError(f"the oracle must update {name} in place, as a kernel does, and leaves it as it was")
        self._break_ties_as(trusted)
        return {
            name: {measure: error.size for measure, error in self._errors(name, trusted)[0].items()} for name in trusted
        }

    def _break_ties_as(self, got: Tensors) -> None:
        card = self._card
        if any(not torch.equal(got[name].long(), self._exact[name].long()) for name in card.ties):
            self._exact, self.truths = self._solved(breaking_ties(self._op.oracle, card.outputs, card.ties, got)), {}
        self.truths = self.truths or {
            name: expected(tensor, self._before.get(name), **self.forms[name]) for name, tensor in self._exact.items()
        }

    def _errors(self, name: str, got: Tensors) -> tuple[dict[str, tolerance.Error], str | None]:
        """By measure, and the message of the card's own comparison."""
        if name not in self.functions:
            errors = self.truths[name].errors(got[name])
            if name in self.ill_conditioned and any(
                each.size > tolerance.limit(self._dtype, measure, 0) for measure, each in errors.items()
            ):
                errors = self.truths[name].errors(self._within_allowance(name, got[name]))
            return errors, None
        results = nested({each: got[each].detach() for each in self._exact})
        message = objection(getattr(self._op, self.functions[name]), results, nested(self._exact), self._arguments)
        return {"function": tolerance.Error(float(message is not None), ())}, message

    @functools.cached_property
    def ill_conditioned(self) -> list[str]:
        """The results that the card marks so, and that are compared by their relative errors."""
        relative = (name for name, each in self.truths.items() if isinstance(each, tolerance.Truth))
        return [name for name in relative if self._card.comparison_of(name).ill_conditioned]

    def _within_allowance(self, name: str, got: torch.Tensor) -> torch.Tensor:
        def solve(move: conditioning.Move) -> Tensors:
            return self._solved(lambda **inputs: self._op.oracle(**nested(move(flattened(inputs)))))

        if not self._allowances:
            exact = {each: self._exact[each] for each in self.ill_conditioned}
            self._allowances = conditioning.allowances(solve, exact, self._card.differentiable, self._dtype)
        return conditioning.within_allowance(got, self._exact[name], self._allowances[name])

    def precision_of(self, name: str, dtype: torch.dtype) -> torch.dtype:
        """The dtype whose limits apply, given that of the inputs. A result that is stored in 16 bits gets those."""
        stored: torch.dtype = self.forms[name]["dtype"]
        if stored.is_floating_point and stored.itemsize == 2 < dtype.itemsize:
            return stored
        # A change is a difference of larger numbers, such as 1 - beta, so float32 gets fewer of its digits right.
        return torch.float16 if name in self._before and dtype == torch.float32 else dtype

    def invisible_changes(self) -> list[str]:
        """The state that the step changes by so little that a kernel would pass without writing it."""
        changed = [name for name in self._before if self.size_of(name) and name not in self.functions]
        seen = {
            argument_of(name)
            for name in changed
            if any(
                each.size > self.limits[name][key] for key, each in self.truths[name].errors(self._before[name]).items()
            )
        }
        return sorted({argument_of(name) for name in changed} - seen)

    def misfit(self, layouts: dict[str, TensorLayout]) -> FindingRecord | None:
        for name, truth in self.truths.items():
            shape, dtype = layouts[name].shape, layouts[name].dtype
            if shape != list(truth.tensor.shape):
                return Finding("incorrect", f"{name} has shape {shape}, not {list(truth.tensor.shape)}.").record
            if dtype not in self.dtypes[name]:
                return Finding("incorrect", f"{name} is {dtype}, not {' or '.join(self.dtypes[name])}.").record
        return None

    def compare(self, received: Tensors) -> list[TensorError] | FindingRecord:
        for name, original in self.read_only.items():
            if not same_bits(original, received[name].to(original.dtype)):
                reason = f"It changed the {name}. Only inputs that the card lists as `overwritable` may be written."
                return Finding("rejected", reason).record
        self._break_ties_as(received)
        errors: list[TensorError] = []
        reasons, mismatches = [], []
        for name, limits in self.limits.items():
            measured, message = self._errors(name, received)
            rows = [
                TensorError(name, measure, list(place), size if math.isfinite(size) else None, limits[measure])
                for measure, (size, place) in measured.items()
                if measure in limits
            ]
            errors += rows
            if over := [row for row in rows if row.share > 1]:
                if message is None:
                    reasons.append(self._sentence(name, over, received[name]))
                else:
                    reasons.append(f"{name} fails the card's comparison {self.functions[name]}. {message}".strip())
                if name in self.disputed:
                    reasons.append(f"The card's trusted reference fails on {name} too: it, or the oracle, is wrong.")
                mismatches += over
        return Finding("incorrect", *reasons, mismatches=mismatches).record if reasons else errors

    def _sentence(self, name: str, over: list[TensorError], got: torch.Tensor) -> str:
        truth, last = self.truths[name], over[-1]
        if name in self._before and same_bits(got, self._before[name]):
            return f"{name} is as it was before the step. Write the update to that tensor itself, in place."
        sentences = [f"{name} is off."]
        if len(last.place) == got.dim():
            mine, wanted = (
                format(each[*last.place].item(), ".6g" if each.is_floating_point() else "")
                for each in (got, truth.tensor)
            )
            earlier = f", from {self._before[name][*last.place]:.6g}" if name in self._before else ""
            sentences = [f"{name}{last.place or ''} is {mine} where the oracle has {wanted}{earlier}."]
        if isinstance(truth, Exact):
            sentences.append(f"It must match exactly, and {last.error:,.0f} of {got.numel():,} elements differ.")
        if last.measure == "allclose":
            sentences.append(
                f"In multiples of the card's tolerance, the error is {_size(last)} (limit {last.limit:g})."
            )
        if relative := [row for row in over if row.measure in tolerance.RELATIVE][: None if got.dim() else 1]:
            parts = [f"{_size(row)} in {_where(row)} (limit {row.limit:.2e})" for row in relative]
            subject = "the relative error of its change" if name in self._before else "the relative error"
            subject = f"beyond rounding, {subject}" if isinstance(truth, Rounded) else subject
            sentences.append(f"{subject.capitalize()} is {', '.join(parts)}.")
        if over[0].measure == "bias":
            cause = "" if relative else ", as when values are truncated and not rounded"
            sentences.append(
                f"It is biased by {over[0].error:.2f} of a unit in the last place (limit {over[0].limit:g}){cause}."
            )
        return " ".join(sentences)


def _size(error: TensorError) -> str:
    return "not finite" if error.error is None else f"{error.error:.2e}"


def _where(error: TensorError) -> str:
    """A tensor with one axis is a single row, which has no index."""
    if error.measure == "tensor":
        return "the whole tensor"
    return f"{error.measure} {error.place}" if error.place else f"its only {error.measure}"
