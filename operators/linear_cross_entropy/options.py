"""The cross-entropy of `hidden @ weight.T`, with the options of language models.

Logits are first capped to `softcap * tanh(logits / softcap)`. A row's loss then gains `z_loss` times the square of its
log-sum-exp. An ignored row's loss is zero, and the mean leaves such rows out.
"""

from typing import Any

import op
import torch
from torch.utils.checkpoint import checkpoint

NAMES = ("reduction", "label_smoothing", "z_loss", "softcap")
flops, bytes_moved = op.flops, op.bytes_moved


def make_inputs(**params: Any) -> dict[str, Any]:
    options = {name: params.pop(name) for name in NAMES if name in params}
    if options.get("reduction", "mean") not in ("mean", "sum", "none"):
        raise ValueError("reduction must be mean, sum or none")
    return dict(op.make_inputs(**params), **options)


def oracle(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    target: torch.Tensor,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
) -> torch.Tensor:
    def losses_of(some: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        wide = softcap * (some @ weight.T / softcap).tanh() if softcap else some @ weight.T
        total, wanted = wide.logsumexp(dim=1), wide.gather(1, targets.clamp(min=0)[:, None]).squeeze(1)
        wanted = torch.lerp(wanted, wide.mean(dim=1), label_smoothing) if label_smoothing else wanted
        return (total - wanted + z_loss * total.square()) * torch.ne(targets, op.IGNORE)

    rows = max(1, op.SLICE_ELEMENTS // len(weight))
    slices = zip(hidden.split(rows), target.split(rows), strict=True)
    losses = torch.cat([checkpoint(losses_of, *each, use_reentrant=False) for each in slices])
    if reduction == "none":
        return losses
    return losses.sum() / (torch.ne(target, op.IGNORE).sum() if reduction == "mean" else 1)
