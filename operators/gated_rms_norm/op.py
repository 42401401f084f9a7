"""RMSNorm over the last axis, and then a product with SiLU of the gate, as after the delta rule."""

import functools
from typing import Any

import torch


def make_inputs(
    *, dtype: torch.dtype, generator: torch.Generator, rows: int, width: int, scale: float, eps: float
) -> dict[str, Any]:
    normal = functools.partial(torch.randn, dtype=dtype, generator=generator, device=generator.device)
    # Rows of one spread would all have nearly the same norm, and one row's would serve for any other.
    x = normal(rows, width).mul_(scale) * normal(rows, 1).mul_(0.5).exp()
    return {"x": x, "gate": normal(rows, width).mul_(2.0), "weight": 1 + normal(width).mul_(0.5), "eps": eps}


def oracle(x: torch.Tensor, gate: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    return x / (x.square().mean(dim=-1, keepdim=True) + eps).sqrt() * weight * gate * gate.sigmoid()


def bytes_moved(*, phase: str, itemsize: int, rows: int, width: int, **_: Any) -> float:
    """x, the gate and the output once each, and in training a gradient for each."""
    return (6 if phase == "train" else 3) * rows * width * itemsize
