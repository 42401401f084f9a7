"""PyTorch's LayerNorm. On the CPU it would keep sums in 16 bits, and so set far too wide a tolerance."""

import _formula
import torch


def run(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, eps: float) -> torch.Tensor:
    out: torch.Tensor = _formula.run(*(each.float() if x.is_cpu else each for each in (x, weight, bias)), eps)
    return out.to(x.dtype)
