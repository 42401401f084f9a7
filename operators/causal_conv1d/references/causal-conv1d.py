"""The CUDA kernels of causal-conv1d, which take [B, D, T] in either layout."""

import functools

import torch
from causal_conv1d import causal_conv1d_fn


@functools.lru_cache(maxsize=1)
def _sequence_numbers(cu_seqlens: torch.Tensor, tokens: int) -> torch.Tensor:
    """Cached by identity: a data loader provides them."""
    positions = torch.arange(tokens, device=cu_seqlens.device)[None]
    return torch.bucketize(positions, cu_seqlens[1:], right=True, out_int32=True)


def run(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, cu_seqlens: torch.Tensor | None) -> object:
    numbers = None if cu_seqlens is None else _sequence_numbers(cu_seqlens, x.shape[1])
    return causal_conv1d_fn(x.mT, weight, bias, seq_idx=numbers, activation="silu").mT
