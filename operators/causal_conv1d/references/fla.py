"""fla's Triton convolution."""

import torch
from fla.modules.causal_conv1d.ops import causal_conv1d


def run(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, cu_seqlens: torch.Tensor | None) -> object:
    return causal_conv1d(x, weight, bias, activation="silu", cu_seqlens=cu_seqlens)
