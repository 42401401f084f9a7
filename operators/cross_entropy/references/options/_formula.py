"""PyTorch's cross-entropy on logits widened to float32, as training code calls it."""

import torch


def run(
    logits: torch.Tensor,
    target: torch.Tensor,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
) -> torch.Tensor:
    wide, counted = logits.float(), target != -100
    wide = softcap * torch.tanh(wide / softcap) if softcap else wide
    losses = torch.nn.functional.cross_entropy(wide, target, reduction="none", label_smoothing=label_smoothing)
    losses = losses + z_loss * wide.logsumexp(dim=1).square() * counted if z_loss else losses
    return losses if reduction == "none" else losses.sum() / (counted.sum() if reduction == "mean" else 1)
