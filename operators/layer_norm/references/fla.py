"""fla's LayerNorm."""

import torch
from fla.modules.norm.layernorm import layer_norm


def run(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, eps: float) -> object:
    return layer_norm(x, weight, bias, eps=eps)
