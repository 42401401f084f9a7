"""Compare a replacement with a site's own code on one real call, against that code in float64."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from ..runtime import tolerance
from . import CannotStudy
from .calls import Call, Ran, Runner, Write, noticing_triton, run_alone
from .indices import with_checked_indices
from .samples import KEPT_BYTES
from .values import Tensors

# Past this limit for a whole tensor, a check says little.
_LOOSE = 0.05


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)
    # The results that the site's own code computes too inexactly for a close check.
    loose: list[str] = field(default_factory=list)
    # Those that only the replacement makes.
    writes: list[Write] = field(default_factory=list)
    # Whether float64 did not fit in memory.
    in_float32: bool = False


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
    if not truth.sum().isfinite():
        finite = truth.isfinite()
        got, own = (torch.where(finite | (each != truth), each, 0) for each in (got, own))
        truth = torch.where(finite, truth, 0)
    wanted = tolerance.Truth(truth, may_be_empty=True)
    trusted = wanted.errors(own)
    for measure, error in wanted.errors(got).items():
        yield measure, error.size, max(tolerance.limit(dtype, measure, 0), tolerance.MULTIPLE * trusted[measure].size)


def is_random(own: Runner, call: Call, usual: Ran) -> bool:
    again = run_alone(own, call, backward=False, seed=1).results
    return any(
        (each.double() - usual.results[name].double()).norm() > 0.01 * each.double().norm()
        for name, each in again.items()
    )


class Expected:
    """What a site's own code makes of one call, as it is and in float64."""

    def __init__(self, own: Runner, oracle: Runner | None, call: Call) -> None:
        """A site that is itself a kernel takes no float64, and then a matching card's oracle stands in."""
        self._own, self._call, self._in_float32 = own, call, False
        try:
            with noticing_triton() as is_triton:
                self._usual = self._run(with_checked_indices(own))
            self._truth = self._exact(oracle, is_kernel=any(is_triton))
        except torch.OutOfMemoryError:
            raise CannotStudy(
                "the GPU has too little memory to run it again in a wider dtype. Use a smaller batch for this run."
            ) from None
        except Exception as error:
            raise CannotStudy(
                f"its own code cannot be run again by itself and in float64, so there is nothing to compare with: "
                f"{type(error).__name__}: {error}. Swap a site inside it, or use a card with --use."
            ) from None

    def _run(self, run: Runner, dtype: torch.dtype | None = None) -> Ran:
        # Otherwise a result that stays is cut from a far larger free block, which then cannot be given back.
        if sum(each.nbytes for each in self._call.tensors().values()) > KEPT_BYTES:
            torch.cuda.empty_cache()
        return run_alone(run, self._call, dtype)

    def _exact(self, oracle: Runner | None, *, is_kernel: bool) -> Ran:
        """A model's logits may not fit in float64. Float32 is exact enough to judge a site that computes in 16 bits."""
        if oracle and not is_kernel:
            with contextlib.suppress(Exception):
                return self._run(self._own, torch.float64)
        try:
            return self._run(oracle or self._own, torch.float64)
        except torch.OutOfMemoryError:
            if precision(self._call, self._usual.results) == torch.float32:
                raise
        self._in_float32 = True
        return self._run(oracle or self._own, torch.float32)

    def check(self, replacement: Runner) -> Findings:
        """An exception of the replacement passes through."""
        usual, ran, found = self._usual, self._run(replacement), Findings(in_float32=self._in_float32)
        dtype = precision(self._call, usual.results)
        # What the site itself writes, such as running statistics, is one more result.
        truths, owns, results = (each.results | each.written_forward for each in (self._truth, usual, ran))
        for name, expected in owns.items():
            if name in usual.written_forward and name not in results:
                found.faults.append(f"It does not update {name}.")
            elif misfit := _misfit(name, results.get(name), expected):
                found.faults.append(misfit)
            elif not expected.is_floating_point():
                found.faults += [] if torch.equal(results[name], expected) else [f"{name} is not the same."]
            else:
                truth = truths.get(name, expected).to(torch.float32 if self._in_float32 else torch.float64)
                errors = list(_errors(truth, results[name], expected, dtype))
                found.loose += [name for measure, _, limit in errors if measure == "tensor" and not limit <= _LOOSE]
                for measure, size, limit in [each for each in errors if not each[1] <= each[2]][:1]:
                    where = "the whole tensor" if measure == "tensor" else f"its worst {measure}"
                    found.faults.append(f"The relative error of {name} is {size:.2e} in {where} (limit {limit:.2e}).")
        if found.faults and is_random(self._own, self._call, usual):
            raise CannotStudy("it draws random numbers, and the replacement's results differ. Set its dropout to 0.")
        found.writes = [each for each in ran.writes if each not in usual.writes]
        given = self._call.tensors()
        for write in (each for each in found.writes if each.name in given):
            if write.name.startswith("self.") or not given[write.name].is_floating_point():
                found.faults.append(f"{write.by('It')}, which is needed again.")
        return found
