"""The rows of x are sorted by expert, and each group is multiplied by its own matrix. `offsets` has their ends."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch


def make_inputs(
    *, dtype: torch.dtype, generator: torch.Generator, groups: Sequence[int], depth: int, width: int
) -> dict[str, Any]:
    normal = functools.partial(torch.randn, dtype=dtype, generator=generator, device=generator.device)
    offsets = torch.tensor(list(itertools.accumulate(groups)), dtype=torch.int32, device=generator.device)
    return {
        "x": normal(sum(groups), depth),
        "weight": normal(len(groups), depth, width).mul_(depth**-0.5),
        "offsets": offsets,
    }


def oracle(x: torch.Tensor, weight: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    bounds = itertools.pairwise([0, *offsets.tolist()])
    return torch.cat(
        [torch.einsum("nk,km->nm", x[begin:end], matrix) for (begin, end), matrix in zip(bounds, weight, strict=True)]
    )


def flops(*, phase: str, groups: Sequence[int], depth: int, width: int) -> float:
    return (6 if phase == "train" else 2) * sum(groups) * depth * width
