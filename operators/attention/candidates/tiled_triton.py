"""Attention in plain Triton: tiles and an online softmax, with none of Hopper's asynchronous machinery.

It is right, and slower than FlashAttention 3. Backward works the scores out twice, to do without atomics.
"""

from typing import Any

import torch
import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _sequence(bounds: tl.tensor, seq: tl.tensor, PACKED: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's sequence: its first token among all of the batch, and its length."""
    number = tl.program_id(2)
    if PACKED:
        begin = tl.load(bounds + number)
        return begin.to(tl.int64), tl.load(bounds + number + 1) - begin
    else:
        return number.to(tl.int64) * seq, tl.cast(seq, tl.int32)


@triton.jit
def _tile(base: tl.tensor, tokens: tl.tensor, HEADS: tl.constexpr, DIM: tl.constexpr) -> tl.tensor:
    return base + tokens[:, None] * (HEADS * DIM) + tl.arange(0, DIM)[None, :]


@triton.jit
def _visible(queries: tl.tensor, keys: tl.tensor, length: tl.tensor, CAUSAL: tl.constexpr) -> tl.tensor:
    return keys <= queries if CAUSAL else keys < length


@triton.jit
def _forward(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, log_sums: tl.tensor, bounds: tl.tensor, seq: tl.tensor,
    scale: tl.tensor, HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, CAUSAL: tl.constexpr,
    PACKED: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    begin, length = _sequence(bounds, seq, PACKED)
    # The last tiles see the most keys, so they start first.
    first, head = (tl.num_programs(0) - 1 - tl.program_id(0)) * OWN, tl.program_id(1)
    if first >= length:
        return
    rows = first + tl.arange(0, OWN)
    at, kv_at = begin * HEADS + head, (begin * KV_HEADS + head // (HEADS // KV_HEADS)) * DIM
    queries = tl.load(_tile(q + at * DIM, rows, HEADS, DIM), (rows < length)[:, None], 0.0)
    peak, total = tl.full([OWN], -float("inf"), tl.float32), tl.zeros([OWN], tl.float32)
    mixed = tl.zeros([OWN, DIM], tl.float32)
    for start in range(0, tl.minimum(first + OWN, length) if CAUSAL else length, STEP):
        columns = start + tl.arange(0, STEP)
        keys = tl.load(_tile(k + kv_at, columns, KV_HEADS, DIM), (columns < length)[:, None], 0.0)
        values = tl.load(_tile(v + kv_at, columns, KV_HEADS, DIM), (columns < length)[:, None], 0.0)
        scores = tl.dot(queries, keys.T) * (scale * LOG2_E)
        scores = tl.where(_visible(rows[:, None], columns[None, :], length, CAUSAL), scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        mixed = tl.dot(weights.to(values.dtype), values, mixed * shrink[:, None])
        peak, total = higher, total * shrink + tl.sum(weights, 1)
    tl.store(_tile(out + at * DIM, rows, HEADS, DIM), mixed / total[:, None], (rows < length)[:, None])
    tl.store(log_sums + at + rows * HEADS, peak + tl.log2(total), rows < length)


@triton.jit
def _grad_queries(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, grad_out: tl.tensor, log_sums: tl.tensor, deltas: tl.tensor,
    out: tl.tensor, grad_q: tl.tensor, bounds: tl.tensor, seq: tl.tensor, scale: tl.tensor, HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr, DIM: tl.constexpr, CAUSAL: tl.constexpr, PACKED: tl.constexpr, OWN: tl.constexpr,
    STEP: tl.constexpr,
) -> None:  # fmt: skip
    """Also leaves each row's product of the output and its gradient in `deltas`, for `_grad_keys_and_values`."""
    begin, length = _sequence(bounds, seq, PACKED)
    first, head = (tl.num_programs(0) - 1 - tl.program_id(0)) * OWN, tl.program_id(1)
    if first >= length:
        return
    rows = first + tl.arange(0, OWN)
    at, kv_at = begin * HEADS + head, (begin * KV_HEADS + head // (HEADS // KV_HEADS)) * DIM
    inside = (rows < length)[:, None]
    queries = tl.load(_tile(q + at * DIM, rows, HEADS, DIM), inside, 0.0)
    upstream = tl.load(_tile(grad_out + at * DIM, rows, HEADS, DIM), inside, 0.0)
    delta = tl.sum(tl.load(_tile(out + at * DIM, rows, HEADS, DIM), inside, 0.0).to(tl.float32) * upstream, 1)
    tl.store(deltas + at + rows * HEADS, delta, rows < length)
    log_sum = tl.load(log_sums + at + rows * HEADS, rows < length, 0.0)
    result = tl.zeros([OWN, DIM], tl.float32)
    for start in range(0, tl.minimum(first + OWN, length) if CAUSAL else length, STEP):
        columns = start + tl.arange(0, STEP)
        keys = tl.load(_tile(k + kv_at, columns, KV_HEADS, DIM), (columns < length)[:, None], 0.0)
        values = tl.load(_tile(v + kv_at, columns, KV_HEADS, DIM), (columns < length)[:, None], 0.0)
        scores = tl.dot(queries, keys.T) * (scale * LOG2_E) - log_sum[:, None]
        weights = tl.exp2(tl.where(_visible(rows[:, None], columns[None, :], length, CAUSAL), scores, -float("inf")))
        grad_scores = weights * (tl.dot(upstream, values.T) - delta[:, None])
        result = tl.dot(grad_scores.to(keys.dtype), keys, result)
    tl.store(_tile(grad_q + at * DIM, rows, HEADS, DIM), result * scale, inside)


@triton.jit
def _grad_keys_and_values(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, grad_out: tl.tensor, log_sums: tl.tensor, deltas: tl.tensor,
    grad_k: tl.tensor, grad_v: tl.tensor, bounds: tl.tensor, seq: tl.tensor, scale: tl.tensor, HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr, DIM: tl.constexpr, CAUSAL: tl.constexpr, PACKED: tl.constexpr, OWN: tl.constexpr,
    STEP: tl.constexpr,
) -> None:  # fmt: skip
    begin, length = _sequence(bounds, seq, PACKED)
    first, kv_head = tl.program_id(0) * OWN, tl.program_id(1)
    if first >= length:
        return
    columns = first + tl.arange(0, OWN)
    kv_at, inside = (begin * KV_HEADS + kv_head) * DIM, (columns < length)[:, None]
    keys = tl.load(_tile(k + kv_at, columns, KV_HEADS, DIM), inside, 0.0)
    values = tl.load(_tile(v + kv_at, columns, KV_HEADS, DIM), inside, 0.0)
    of_keys, of_values = tl.zeros([OWN, DIM], tl.float32), tl.zeros([OWN, DIM], tl.float32)
    for member in range(HEADS // KV_HEADS):
        at = begin * HEADS + kv_head * (HEADS // KV_HEADS) + member
        for start in range(first if CAUSAL else 0, length, STEP):
            rows = start + tl.arange(0, STEP)
            queries = tl.load(_tile(q + at * DIM, rows, HEADS, DIM), (rows < length)[:, None], 0.0)
            upstream = tl.load(_tile(grad_out + at * DIM, rows, HEADS, DIM), (rows < length)[:, None], 0.0)
            log_sum = tl.load(log_sums + at + rows * HEADS, rows < length, 0.0)
            delta = tl.load(deltas + at + rows * HEADS, rows < length, 0.0)
            scores = tl.dot(keys, queries.T) * (scale * LOG2_E) - log_sum[None, :]
            seen = _visible(rows[None, :], columns[:, None], length, CAUSAL)
            weights = tl.exp2(tl.where(seen, scores, -float("inf")))
            of_values = tl.dot(weights.to(upstream.dtype), upstream, of_values)
            grad_scores = weights * (tl.dot(values, upstream.T) - delta[None, :])
            of_keys = tl.dot(grad_scores.to(queries.dtype), queries, of_keys)
    tl.store(_tile(grad_k + kv_at, columns, KV_HEADS, DIM), of_keys * scale, inside)
    tl.store(_tile(grad_v + kv_at, columns, KV_HEADS, DIM), of_values, inside)


def _launch(
    kernel: Any, tensors: tuple[torch.Tensor, ...], heads: int, causal: bool, cu_seqlens: torch.Tensor | None
) -> None:
    """A program keeps `own` tokens of one head, and walks over the other side's `step` at a time."""
    q, k = tensors[:2]
    batch, seq, _, dim = q.shape
    own, step = (128, 64) if dim <= 128 else (64, 32)
    packed = cu_seqlens is not None
    # The longest packed sequence is known only on the GPU, so programs past a sequence's end return at once.
    grid = -(-seq // own), heads, batch if cu_seqlens is None else len(cu_seqlens) - 1
    shape = q.shape[2], k.shape[2], dim, causal, packed, own, step
    kernel[grid](*tensors, cu_seqlens, seq, dim**-0.5, *shape, num_warps=8, num_stages=3)


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, cu_seqlens: torch.Tensor | None
    ) -> torch.Tensor:
        q, k, v = (x.contiguous() for x in (q, k, v))
        cu_seqlens = None if cu_seqlens is None else cu_seqlens.contiguous()
        out, log_sums = torch.empty_like(q), q.new_empty(q.shape[:3], dtype=torch.float32)
        _launch(_forward, (q, k, v, out, log_sums), q.shape[2], causal, cu_seqlens)
        ctx.save_for_backward(q, k, v, out, log_sums)
        ctx.options = causal, cu_seqlens
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        q, k, v, out, log_sums = ctx.saved_tensors
        grad_q, grad_k, grad_v, deltas = (torch.empty_like(x) for x in (q, k, v, log_sums))
        shared = q, k, v, grad_out.contiguous(), log_sums, deltas
        _launch(_grad_queries, (*shared, out, grad_q), q.shape[2], *ctx.options)
        _launch(_grad_keys_and_values, (*shared, grad_k, grad_v), k.shape[2], *ctx.options)
        return grad_q, grad_k, grad_v, None, None


def run(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, cu_seqlens: torch.Tensor | None
) -> torch.Tensor:
    out: torch.Tensor = Attention.apply(q, k, v, causal, cu_seqlens)  # type: ignore[no-untyped-call]
    return out
