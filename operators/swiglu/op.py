"""SiLU of the gate, times `up`. With `gelu` it is GeGLU, by the approximation with tanh that Gemma uses."""

import math
from typing import Any

import torch


def make_inputs(
    *, dtype: torch.dtype, generator: torch.Generator, rows: int, width: int, spread: float, gelu: bool | None = None
) -> dict[str, Any]:
    gate, up = (torch.randn(rows, width, generator=generator, device=generator.device, dtype=dtype) for _ in range(2))
    return {"gate": gate.mul_(spread), "up": up} | ({} if gelu is None else {"gelu": gelu})


def oracle(gate: torch.Tensor, up: torch.Tensor, gelu: bool = False) -> torch.Tensor:
    """Half of 1 + tanh(z) is the sigmoid of 2z."""
    return gate * (math.sqrt(8 / math.pi) * (gate + 0.044715 * gate.pow(3)) if gelu else gate).sigmoid() * up


def bytes_moved(*, phase: str, itemsize: int, rows: int, width: int, **_: Any) -> float:
    """The gate, `up` and the output once each, and in training a gradient for each."""
    return (6 if phase == "train" else 3) * rows * width * itemsize
