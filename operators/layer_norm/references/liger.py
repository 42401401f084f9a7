"""Liger's LayerNorm."""

import torch
from liger_kernel.transformers.functional import liger_layer_norm


def run(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, eps: float) -> object:
    return liger_layer_norm(x, weight, bias, eps)
