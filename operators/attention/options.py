"""Attention whose scores are `softcap * tanh(scale * q @ k / softcap)`, with `kv_len` keys and values of `value_dim`.

The last query has the position of the last key. A query sees the keys that are fewer than `window` positions away.
With fewer keys than queries, `causal` is false, as in cross-attention.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import op
import torch
from torch.utils.checkpoint import checkpoint


def make_inputs(**params: Any) -> dict[str, Any]:
    options = {
        name: params.pop(name) for name in ("window", "softcap", "scale", "kv_len", "value_dim") if name in params
    }
    inputs: dict[str, Any] = op.make_inputs(**params) | options
    batch, queries, heads, dim = inputs["k"].shape
    keys = options.get("kv_len", queries)
    for name, size in (("k", dim), ("v", options.get("value_dim", dim))):
        inputs[name] = inputs[name].new_empty(batch, keys, heads, size).normal_(generator=params["generator"])
    return inputs | {"causal": keys >= queries}


def oracle(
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
    def attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, first: int) -> torch.Tensor:
        """`first` is the position of the first query among these keys."""
        scores = torch.einsum("bqhd,bkhd->bhqk", query * (scale or dim**-0.5), key)
        scores = softcap * (scores / softcap).tanh() if softcap else scores
        positions, of_keys = (torch.arange(size, device=q.device) for size in scores.shape[-2:])
        back = first + positions[:, None] - of_keys
        hidden = ((back < 0) & causal) | (back.abs() >= (window or torch.inf))
        return torch.einsum("bhqk,bkhd->bqhd", scores.masked_fill(hidden, -torch.inf).softmax(dim=-1), value)

    batch, _, heads, dim = q.shape
    k, v = (x.repeat_interleave(heads // x.shape[2], dim=2) for x in (k, v))
    bounds = [(0, None)] if cu_seqlens is None else itertools.pairwise(cu_seqlens.tolist())
    pieces = []
    for query, key, value in ([x[:, begin:end] for x in (q, k, v)] for begin, end in bounds):
        rows, shift = max(1, op.SLICE_ELEMENTS // (batch * heads * key.shape[1])), key.shape[1] - query.shape[1]
        reach = window or query.shape[1] + key.shape[1]
        for number, some in enumerate(query.split(rows, dim=1)):
            first = shift + number * rows
            near = slice(max(0, first - reach), max(1, first + rows + (0 if causal else reach)))
            pieces.append(
                checkpoint(attend, some, key[:, near], value[:, near], first - near.start, use_reentrant=False)
            )
    return torch.cat(pieces, dim=1)


def _pairs(queries: int, keys: int, window: int | None) -> float:
    """How many scores a head needs at least."""
    if keys < queries:
        return keys * (min(window, keys) / 2 if window else queries)
    reach = min(window or keys, keys)
    return queries * reach - max(0, queries + reach - keys) ** 2 / 2


def flops(
    *, phase: str, heads: int, dim: int, batch: int = 1, seq: int = 0, lengths: Sequence[int] = (), **params: Any
) -> float:
    pairs = sum(_pairs(each, params.get("kv_len", each), params.get("window")) for each in lengths or [seq])
    value_dim: int = params.get("value_dim", dim)
    # Backward has three products over the keys' size and two over the values'.
    return 2 * batch * heads * pairs * (4 * dim + 3 * value_dim if phase == "train" else dim + value_dim)


def bytes_moved(**params: Any) -> float:
    """Those of the plain operator at the smaller length and head size."""
    smaller = {"seq": params.get("kv_len"), "dim": params.get("value_dim")}
    return float(op.bytes_moved(**params | {key: min(params[key], size) for key, size in smaller.items() if size}))
