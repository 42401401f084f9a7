"""Liger's RMSNorm, and its fused sum. Both write over the upstream gradient."""

import torch
from liger_kernel.transformers.functional import liger_fused_add_rms_norm, liger_rms_norm


def run(
    x: torch.Tensor,
    weight: torch.Tensor,
    eps: float,
    offset: float = 0.0,
    residual: torch.Tensor | None = None,
    leading_axes: int | None = None,
) -> object:
    # Gemma is the model with an offset, and it adds that in float32.
    mode = "gemma" if offset else "llama"
    if residual is None:
        return liger_rms_norm(x, weight, eps, offset, mode)
    return liger_fused_add_rms_norm(x, residual, weight, eps, offset, mode)
