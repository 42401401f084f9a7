"""RMSNorm as model code has it: the sum is rounded, and the rest is computed in float32."""

import torch


def run(
    x: torch.Tensor,
    weight: torch.Tensor,
    eps: float,
    offset: float = 0.0,
    residual: torch.Tensor | None = None,
    leading_axes: int | None = None,
) -> object:
    total = x if residual is None else x + residual
    out = torch.nn.functional.rms_norm(total.float(), weight.shape, offset + weight.float(), eps).to(x.dtype)
    return out if residual is None else (out, total)
