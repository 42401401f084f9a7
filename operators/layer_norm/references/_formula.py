"""PyTorch's own LayerNorm."""

import torch


def run(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, eps: float) -> object:
    return torch.nn.functional.layer_norm(x, weight.shape, weight, bias, eps)
