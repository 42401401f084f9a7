"""RMSNorm of `x + residual`, times `offset + weight`. With a residual, it also returns that sum."""

import math
from typing import Any

import op
import torch


def make_inputs(*, generator: torch.Generator, **params: Any) -> dict[str, Any]:
    options = {name: params.pop(name) for name in ("offset", "residual", "leading_axes") if name in params}
    if options.get("leading_axes", 1) < 1:
        raise ValueError("leading_axes must be 1 or more")
    inputs: dict[str, Any] = op.make_inputs(generator=generator, **params) | options
    # Each further axis takes a small factor of the rows, or has one entry.
    shape = [params["rows"]]
    for _ in range(options.get("leading_axes", 1) - 1):
        shape[-1:] = [factor := math.gcd(shape[-1], 4), shape[-1] // factor]
    inputs["x"] = inputs["x"].view(*shape, params["width"])
    inputs["weight"] -= options.get("offset", 0.0)
    if "residual" in options:
        residual = op.make_inputs(generator=generator, **params)["x"].view_as(inputs["x"])
        inputs["residual"] = residual if options["residual"] else None
    return inputs


def oracle(
    x: torch.Tensor,
    weight: torch.Tensor,
    eps: float,
    offset: float = 0.0,
    residual: torch.Tensor | None = None,
    leading_axes: int | None = None,
) -> tuple[torch.Tensor, ...]:
    if residual is None:
        return (op.oracle(x, offset + weight, eps),)
    return op.oracle(total := x + residual, offset + weight, eps), total


def flops(**params: Any) -> float:
    return float(op.flops(**params))


def bytes_moved(*, phase: str, residual: bool = False, **params: Any) -> float:
    """A residual doubles the forward pass. The backward pass reads one more gradient, and both inputs can share one."""
    more = (1.5 if phase == "train" else 1.0) * op.bytes_moved(phase="fwd", **params) if residual else 0
    return float(op.bytes_moved(phase=phase, **params) + more)
