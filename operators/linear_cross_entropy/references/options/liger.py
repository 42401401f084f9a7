"""Liger's fused linear cross-entropy. It holds some rows of logits at a time, and syncs the host."""

import torch
from liger_kernel.transformers.functional import liger_fused_linear_cross_entropy


def run(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    target: torch.Tensor,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    **settings: int,
) -> torch.Tensor:
    loss: torch.Tensor = liger_fused_linear_cross_entropy(
        hidden,
        weight,
        target,
        reduction=reduction,
        label_smoothing=label_smoothing,
        lse_square_scale=z_loss,
        softcap=softcap,
        **settings,
    )
    return loss
