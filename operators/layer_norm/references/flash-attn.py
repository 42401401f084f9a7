"""flash-attn's Triton LayerNorm."""

import torch
from flash_attn.ops.triton.layer_norm import layer_norm_fn


def run(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, eps: float) -> object:
    return layer_norm_fn(x, weight, bias, eps=eps)
