"""Liger's cross-entropy. It may write the gradient over the logits, and it syncs the host."""

import functools

import torch
from liger_kernel.transformers.cross_entropy import LigerCrossEntropyLoss

_loss = functools.cache(LigerCrossEntropyLoss)


def run(
    logits: torch.Tensor,
    target: torch.Tensor,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
) -> torch.Tensor:
    module = _loss(reduction=reduction, label_smoothing=label_smoothing, lse_square_scale=z_loss, softcap=softcap)
    loss: torch.Tensor = module(logits, target)
    return loss
