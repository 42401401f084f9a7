"""Liger's rotary embedding, which has no interleaved pairs. It turns q, k and their upstream gradients in place."""

import torch
from liger_kernel.transformers.functional import liger_rope


def run(
    q: torch.Tensor,
    k: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    rotary_dim: int | None = None,
    per_sample: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    partial = {"rotary_dim": rotary_dim} if rotary_dim else {}
    q, k = liger_rope(q.transpose(1, 2), k.transpose(1, 2), cos.squeeze(2), sin.squeeze(2), **partial)
    return q.transpose(1, 2), k.transpose(1, 2)
