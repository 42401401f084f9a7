"""flash-attn's Triton cross-entropy, which has no softcap. Its backward pass writes the gradient over the logits."""

import functools

import torch
from flash_attn.losses.cross_entropy import CrossEntropyLoss

_loss = functools.cache(functools.partial(CrossEntropyLoss, inplace_backward=True))


def run(
    logits: torch.Tensor,
    target: torch.Tensor,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
) -> torch.Tensor:
    module = _loss(reduction=reduction, label_smoothing=label_smoothing, lse_square_scale=z_loss)
    loss: torch.Tensor = module(logits, target)
    return loss
