"""fla's fused linear cross-entropy, which has no z-loss. It holds some rows of logits at a time."""

import functools

import torch
from fla.modules import FusedLinearCrossEntropyLoss

_loss = functools.cache(FusedLinearCrossEntropyLoss)


def run(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    target: torch.Tensor,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    **settings: int,
) -> torch.Tensor:
    module = _loss(reduction=reduction, label_smoothing=label_smoothing, logit_softcapping=softcap, **settings)
    loss: torch.Tensor = module(hidden, target, weight)
    return loss
