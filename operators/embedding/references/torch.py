"""PyTorch's embedding. On the CPU it would add up the gradients in 16 bits, and so set far too wide a tolerance."""

import _formula
import torch


def run(weight: torch.Tensor, indices: torch.Tensor, padding_idx: int | None) -> torch.Tensor:
    out: torch.Tensor = _formula.run(weight.float() if weight.is_cpu else weight, indices, padding_idx)
    return out.to(weight.dtype)
