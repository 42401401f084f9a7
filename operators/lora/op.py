"""`x @ (weight + scale * b @ a).T`, with weight of [M, K], a of [rank, K] and b of [M, rank]."""

import functools
from typing import Any

import torch


def make_inputs(
    *, dtype: torch.dtype, generator: torch.Generator, rows: int, depth: int, width: int, rank: int, scale: float
) -> dict[str, Any]:
    normal = functools.partial(torch.randn, dtype=dtype, generator=generator, device=generator.device)
    # The update is as large as the weight. A real one is so small that the tolerance would hide an error in it.
    weight, a = normal(width, depth).mul_(depth**-0.5), normal(rank, depth).mul_(depth**-0.5)
    return {
        "x": normal(rows, depth),
        "weight": weight,
        "a": a,
        "b": normal(width, rank).mul_(rank**-0.5),
        "scale": scale,
    }


def oracle(x: torch.Tensor, weight: torch.Tensor, a: torch.Tensor, b: torch.Tensor, scale: float) -> torch.Tensor:
    return x @ (weight + scale * b @ a).T


def flops(*, phase: str, rows: int, depth: int, width: int, **_: Any) -> float:
    """The products with the weight. It has no gradient, so the backward pass has only one."""
    return (4 if phase == "train" else 2) * rows * depth * width
