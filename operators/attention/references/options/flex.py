"""PyTorch's FlexAttention, compiled for each shape apart. Packed sequences are one sequence with a block mask."""

import functools
from collections.abc import Callable

import torch
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

_attend = torch.compile(flex_attention, dynamic=False, fullgraph=True)


@functools.lru_cache(maxsize=1)
def _mask(
    queries: int, keys: int, device: torch.device, causal: bool, cu_seqlens: torch.Tensor | None, window: int | None
) -> BlockMask:
    """Cached by the identity of `cu_seqlens`: a model builds the mask once for all of its layers."""
    sequence = (
        None if cu_seqlens is None else torch.bucketize(torch.arange(keys, device=device), cu_seqlens, right=True)
    )

    def is_visible(_batch: torch.Tensor, _head: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        back = query + (keys - queries) - key
        visible = back >= 0 if causal else key >= 0
        visible = visible & (back.abs() < window) if window else visible
        return visible if sequence is None else visible & (sequence[query] == sequence[key])

    return create_block_mask(is_visible, None, None, queries, keys, device=device)


@functools.cache
def _capped(softcap: float) -> Callable[..., torch.Tensor]:
    return lambda score, _batch, _head, _query, _key: softcap * torch.tanh(score / softcap)


def run(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool,
    cu_seqlens: torch.Tensor | None,
    window: int | None = None,
    softcap: float | None = None,
    scale: float | None = None,
    kv_len: int | None = None,
    value_dim: int | None = None,
) -> torch.Tensor:
    mask = _mask(q.shape[1], k.shape[1], q.device, causal, cu_seqlens, window)
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    change = _capped(softcap) if softcap else None
    out: torch.Tensor = _attend(q, k, v, change, mask, scale, enable_gqa=q.shape[1] != k.shape[1])
    return out.transpose(1, 2)
