"""An RMSNorm whose gradient of `x` is 2% too large."""

import torch


def run(x: torch.Tensor, weight: torch.Tensor, eps: float, offset: float = 0.0) -> torch.Tensor:
    wide = x.float()
    wide = wide + 0.02 * (wide - wide.detach())
    return (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt() * (offset + weight.float())).to(x.dtype)
