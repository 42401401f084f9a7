"""PyTorch's scaled_dot_product_attention, with a mask for some queries at a time. A softcap is in eager code."""

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

ROWS = 1024


def _capped(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor, scale: float, softcap: float
) -> torch.Tensor:
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    scores = softcap * torch.tanh(q.float() @ k.float().mT * (scale / softcap))
    return scores.masked_fill(~mask, -torch.inf).softmax(dim=-1).to(v.dtype) @ v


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
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    queries, keys, grouped = q.shape[2], k.shape[2], q.shape[1] != k.shape[1]
    if not (softcap or window or cu_seqlens is not None or (causal and queries != keys)):
        return scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale, enable_gqa=grouped).transpose(1, 2)
    reach, pieces = window or queries + keys, []
    for number, some in enumerate(q.split(ROWS, dim=2)):
        first = keys - queries + number * ROWS
        last = first + some.shape[2] - 1
        near = slice(max(0, first - reach + 1), min(keys, last + (1 if causal else reach)))
        of_queries = torch.arange(first, last + 1, device=q.device)[:, None]
        of_keys = torch.arange(near.start, near.stop, device=q.device)
        mask = (of_keys > of_queries - reach) & (of_keys < of_queries + (1 if causal else reach))
        if cu_seqlens is not None:
            mask &= torch.bucketize(of_queries, cu_seqlens, right=True) == torch.bucketize(
                of_keys, cu_seqlens, right=True
            )
        tensors = some, k[:, :, near], v[:, :, near], mask
        if softcap:
            pieces.append(checkpoint(_capped, *tensors, scale or q.shape[-1] ** -0.5, softcap, use_reentrant=False))
        else:
            pieces.append(scaled_dot_product_attention(*tensors, scale=scale, enable_gqa=grouped))
    return torch.cat(pieces, dim=2).transpose(1, 2)
