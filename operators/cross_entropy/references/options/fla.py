"""fla's cross-entropy. Its backward pass writes the gradient over the logits."""

import functools

import torch
from fla.modules import FusedCrossEntropyLoss

_loss = functools.cache(functools.partial(FusedCrossEntropyLoss, inplace_backward=True))


def run(
    logits: torch.Tensor,
    target: torch.Tensor,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
) -> torch.Tensor:
    module = _loss(
        reduction=reduction, label_smoothing=label_smoothing, lse_square_scale=z_loss, logit_softcapping=softcap
    )
    loss: torch.Tensor = module(logits, target)
    return loss
