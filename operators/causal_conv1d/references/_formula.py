"""PyTorch's grouped convolution, as model code calls it. Packed sequences are moved apart by zeros first."""

import torch
from torch.nn.functional import conv1d, silu


def run(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, cu_seqlens: torch.Tensor | None) -> object:
    (batch, tokens, channels), gap = x.shape, weight.shape[1] - 1
    places: torch.Tensor | slice = slice(tokens)
    if cu_seqlens is not None:
        positions = torch.arange(tokens, device=x.device)
        places = positions + gap * torch.bucketize(positions, cu_seqlens, right=True)
        x = x.new_zeros(batch, tokens + gap * len(cu_seqlens), channels).index_copy(1, places, x)
    return silu(conv1d(x.mT, weight[:, None], bias, padding=gap, groups=channels).mT[:, places])
