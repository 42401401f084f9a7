"""flash-attn's Triton RMSNorm."""

import torch
from flash_attn.ops.triton.layer_norm import rms_norm_fn


def run(
    x: torch.Tensor,
    weight: torch.Tensor,
    eps: float,
    offset: float = 0.0,
    residual: torch.Tensor | None = None,
    leading_axes: int | None = None,
) -> object:
    if offset not in (0, 1):
        raise NotImplementedError("flash-attn's offset is 0 or 1")
    return rms_norm_fn(
        x, weight, None, residual, eps=eps, prenorm=residual is not None, zero_centered_weight=offset == 1
    )
