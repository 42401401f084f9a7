"""Compare a replacement with a site's own code on one real call, against that code in float64."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from ..runtime import tolerance
from . import CannotStudy
from .calls import Call, Ran, Runner, run_alone
from .values import Tensors

# Past this limit for a whole tensor, a check says little.
_LOOSE = 0.05


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)
    # The results that the site's own code computes too inexactly for a close check.
    loose: list[str] = field(default_factory=list)
    # The tensors that only the replacement writes to, in each pass.
    written_forward: list[str] = field(default_factory=list)
    written_backward: list[str] = field(default_factory=list)


def _truth(own: Runner, oracle: Runner | None, call: Call) -> Ran:
    """A site that is itself a kernel takes no float64, and then a matching card's oracle stands in."""
    with contextlib.suppress(Exception) if oracle else contextlib.nullcontext():
        return run_alone(own, call, torch.float64)
    assert oracle is not None
    return run_alone(oracle, call, torch.float64)


def precision(call: Call, results: Tensors) -> torch.dtype:
    dtypes = [each.dtype for each in (*call.tensors().values(), *results.values())] + [*call.modes.autocast.values()]
    return next((each for each in (torch.bfloat16, torch.float16) if each in dtypes), torch.float32)


def _misfit(name: str, got: torch.Tensor | None, own: torch.Tensor) -> str | None:
    if got is None:
        return f"{name} is missing."
    if (got.shape, got.dtype) != (own.shape, own.dtype):
        return f"{name} is {list(got.shape)} in {got.dtype}, and should be {list(own.shape)} in {own.dtype}."
    return None


def _errors(
    truth: torch.Tensor, got: torch.Tensor, own: torch.Tensor, dtype: torch.dtype
) -> Iterator[tuple[str, float, float]]:
    """Each measure, with its error and its limit. An element that is not finite, as in a mask, must be the same."""
    finite = truth.isfinite()
    got, own = (torch.where(finite | (each != truth), each, 0) for each in (got, own))
    wanted = tolerance.Truth(torch.where(finite, truth, 0), may_be_empty=True)
    trusted = wanted.errors(own)
    for measure, error in wanted.errors(got).items():
        yield measure, error.size, max(tolerance.limit(dtype, measure, 0), tolerance.MULTIPLE * trusted[measure].size)


def is_random(own: Runner, call: Call, usual: Ran) -> bool:
    again = run_alone(own, call, backward=False, seed=1).results
    return any(
        (each.double() - usual.results[name].double()).norm() > 0.01 * each.double().norm()
        for name, each in again.items()
    )


def check(replacement: Runner, own: Runner, oracle: Runner | None, call: Call) -> Findings:
    """An exception of the replacement passes through."""
    try:
        usual, truth = run_alone(own, call), _truth(own, oracle, call)
    except Exception as error:
        raise CannotStudy(
            f"its own code cannot be run again by itself and in float64, so there is nothing to compare with: "
            f"{type(error).__name__}: {error}. Swap a site inside it, or use a card with --use."
        ) from None
    ran, found, dtype = run_alone(replacement, call), Findings(), precision(call, usual.results)
    # What the site itself writes, such as running statistics, is one more result.
    truths, owns, results = (each.results | each.written_forward for each in (truth, usual, ran))
    for name, expected in owns.items():
        if name in usual.written_forward and name not in results:
            found.faults.append(f"It does not update {name}.")
        elif misfit := _misfit(name, results.get(name), expected):
            found.faults.append(misfit)
        elif not expected.is_floating_point():
            found.faults += [] if torch.equal(results[name], expected) else [f"{name} is not the same."]
        else:
            errors = list(_errors(truths.get(name, expected).double(), results[name], expected, dtype))
            found.loose += [name for measure, _, limit in errors if measure == "tensor" and not limit <= _LOOSE]
            for measure, size, limit in [each for each in errors if not each[1] <= each[2]][:1]:
                where = "the whole tensor" if measure == "tensor" else f"its worst {measure}"
                found.faults.append(f"The relative error of {name} is {size:.2e} in {where} (limit {limit:.2e}).")
    if found.faults and is_random(own, call, usual):
        raise CannotStudy("it draws random numbers, and the replacement's results differ. Set its dropout to 0.")
    found.written_forward = [name for name in ran.written_forward if name not in usual.written_forward]
    found.written_backward = [name for name in ran.written_backward if name not in usual.written_backward]
    return found
