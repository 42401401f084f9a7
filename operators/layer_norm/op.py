"""LayerNorm over the last axis, with a learned weight and bias."""

import functools
from typing import Any

import torch


def make_inputs(
    *, dtype: torch.dtype, generator: torch.Generator, rows: int, width: int, scale: float, eps: float
) -> dict[str, Any]:
    normal = functools.partial(torch.randn, dtype=dtype, generator=generator, device=generator.device)
    # Each row has a mean and a spread of its own.
    x = (normal(rows, width) + normal(rows, 1)) * (scale * normal(rows, 1).mul_(0.5).exp())
    return {"x": x, "weight": 1 + normal(width).mul_(0.5), "bias": normal(width), "eps": eps}


def oracle(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, eps: float) -> torch.Tensor:
    centred = x - x.mean(dim=-1, keepdim=True)
    return centred / (centred.square().mean(dim=-1, keepdim=True) + eps).sqrt() * weight + bias


def bytes_moved(*, phase: str, itemsize: int, rows: int, width: int, **_: Any) -> float:
    """x and the output once each, and in training a gradient for each."""
    return (4 if phase == "train" else 2) * rows * width * itemsize
