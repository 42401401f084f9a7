"""The causal convolution in Triton, for at most four taps.

A program walks along a chunk of one sequence and keeps the last three tokens in registers, so each pass reads its
inputs once. That needs the channels last in memory, and any other layout is copied first.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl


class Tile(NamedTuple):
    tokens: int
    channels: int
    warps: int
    # The tokens that are loaded ahead.
    stages: int


FORWARD = Tile(64, 128, 1, 8)
BACKWARD = Tile(128, 256, 1, 4)


@triton.jit
def _locate(
    cu_seqlens: tl.tensor, sequences: tl.tensor, tokens: tl.tensor, channels: tl.tensor,
    SEQUENCES: tl.constexpr, TOKENS: tl.constexpr, CHANNELS: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """This program's chunk and channels, its sequence's first row and length, and the chunk's place in the sequence."""
    across = tl.cdiv(channels, CHANNELS)
    chunk, columns = tl.program_id(0) // across, tl.program_id(0) % across * CHANNELS + tl.arange(0, CHANNELS)
    if cu_seqlens is None:
        begin, length = (chunk // tl.cdiv(tokens, TOKENS)).to(tl.int64) * tokens, tokens
        first = chunk % tl.cdiv(tokens, TOKENS) * TOKENS
    else:
        # The chunks of sequence s start at number cu_seqlens[s] // TOKENS + s, which leaves room for all before it.
        numbers = tl.arange(0, SEQUENCES)
        starts = tl.load(cu_seqlens + numbers, numbers < sequences, 0) // TOKENS + numbers
        sequence = tl.sum(((starts <= chunk) & (numbers < sequences)).to(tl.int32)) - 1
        begin = tl.load(cu_seqlens + sequence).to(tl.int64)
        length = (tl.load(cu_seqlens + sequence + 1) - begin).to(tl.int32)
        first = (chunk - begin // TOKENS - sequence).to(tl.int32) * TOKENS
    return chunk, columns, begin, length, first


@triton.jit
def _filter(
    weight: tl.tensor, bias: tl.tensor, columns: tl.tensor, inside: tl.tensor, TAPS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The bias, and the weights of the token itself and of the three before it."""
    newest = weight + columns * TAPS + TAPS - 1
    w0 = tl.load(newest, inside, 0.0).to(tl.float32)
    w1 = tl.load(newest - 1, inside & (TAPS > 1), 0.0).to(tl.float32)
    w2 = tl.load(newest - 2, inside & (TAPS > 2), 0.0).to(tl.float32)
    w3 = tl.load(newest - 3, inside & (TAPS > 3), 0.0).to(tl.float32)
    shift = tl.zeros_like(w0)
    if bias is not None:
        shift = tl.load(bias + columns, inside, 0.0).to(tl.float32)
    return shift, w0, w1, w2, w3


@triton.jit
def _token(row: tl.tensor, token: tl.tensor, length: tl.tensor, channels: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """It is zero outside the sequence."""
    present = tl.where((token >= 0) & (token < length), inside, False)
    return tl.load(row + tl.cast(token, tl.int64) * channels, present, 0.0).to(tl.float32)


@triton.jit
def _forward(
    x: tl.tensor, weight: tl.tensor, bias: tl.tensor, cu_seqlens: tl.tensor, out: tl.tensor,
    sequences: tl.tensor, tokens: tl.tensor, channels: tl.tensor,
    TAPS: tl.constexpr, SEQUENCES: tl.constexpr, TOKENS: tl.constexpr, CHANNELS: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    _, columns, begin, length, first = _locate(cu_seqlens, sequences, tokens, channels, SEQUENCES, TOKENS, CHANNELS)
    inside, row = columns < channels, begin * channels + columns
    shift, w0, w1, w2, w3 = _filter(weight, bias, columns, inside, TAPS)
    x1 = _token(x + row, first - 1, length, channels, inside)
    x2 = _token(x + row, first - 2, length, channels, inside)
    x3 = _token(x + row, first - 3, length, channels, inside)
    for token in tl.range(first, tl.minimum(first + TOKENS, length), num_stages=STAGES):
        x0 = _token(x + row, token, length, channels, inside)
        total = shift + w3 * x3 + w2 * x2 + w1 * x1 + w0 * x0
        tl.store(out + row + tl.cast(token, tl.int64) * channels, total * tl.sigmoid(total), inside)
        # Triton loads ahead only in a loop that passes no value on unchanged.
        x3, x2, x1 = x2 + 0.0, x1 + 0.0, x0


@triton.jit
def _backward(
    x: tl.tensor, weight: tl.tensor, bias: tl.tensor, cu_seqlens: tl.tensor, grad_out: tl.tensor, grad_x: tl.tensor,
    partial: tl.tensor, sequences: tl.tensor, tokens: tl.tensor, channels: tl.tensor,
    TAPS: tl.constexpr, SEQUENCES: tl.constexpr, TOKENS: tl.constexpr, CHANNELS: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    chunk, columns, begin, length, first = _locate(cu_seqlens, sequences, tokens, channels, SEQUENCES, TOKENS, CHANNELS)
    inside, row, end = columns < channels, begin * channels + columns, tl.minimum(first + TOKENS, length)
    shift, w0, w1, w2, w3 = _filter(weight, bias, columns, inside, TAPS)
    x1 = _token(x + row, first - 1, length, channels, inside)
    x2 = _token(x + row, first - 2, length, channels, inside)
    x3 = _token(x + row, first - 3, length, channels, inside)
    zero = tl.zeros_like(shift)
    grad_shift, grad_w0, grad_w1, grad_w2, grad_w3 = zero, zero, zero, zero, zero
    grad_x1, grad_x2, grad_x3 = zero, zero, zero
    # A token's gradient is complete three tokens later.
    for token in tl.range(first, end + 3, num_stages=STAGES):
        x0 = _token(x + row, token, length, channels, inside)
        upstream = _token(grad_out + row, token, length, channels, inside)
        total = shift + w3 * x3 + w2 * x2 + w1 * x1 + w0 * x0
        sigmoid = tl.sigmoid(total)
        grad = upstream * sigmoid * (1 + total * (1 - sigmoid))
        oldest, is_own = tl.cast(token - 3, tl.int64), tl.where(token - 3 >= first, inside, False)
        tl.store(grad_x + row + oldest * channels, grad_x3 + w3 * grad, is_own)
        grad_x3, grad_x2, grad_x1 = grad_x2 + w2 * grad, grad_x1 + w1 * grad, w0 * grad
        own = tl.where(token < end, grad, 0.0)
        grad_shift, grad_w0, grad_w1 = grad_shift + own, grad_w0 + own * x0, grad_w1 + own * x1
        grad_w2, grad_w3 = grad_w2 + own * x2, grad_w3 + own * x3
        x3, x2, x1 = x2 + 0.0, x1 + 0.0, x0
    sums = partial + chunk.to(tl.int64) * 5 * channels + columns
    tl.store(sums, grad_w0, inside)
    tl.store(sums + channels, grad_w1, inside)
    tl.store(sums + 2 * channels, grad_w2, inside)
    tl.store(sums + 3 * channels, grad_w3, inside)
    tl.store(sums + 4 * channels, grad_shift, inside)


@triton.jit
def _add_up(
    partial: tl.tensor, grad_weight: tl.tensor, grad_bias: tl.tensor, chunks: tl.tensor, channels: tl.tensor,
    TAPS: tl.constexpr, CHUNKS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    columns, which = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS), tl.program_id(1)
    inside, tile = columns < channels, tl.zeros([CHUNKS, CHANNELS], tl.float32)
    for first in range(0, chunks, CHUNKS):
        down = first + tl.arange(0, CHUNKS).to(tl.int64)[:, None]
        tile += tl.load(partial + (down * 5 + which) * channels + columns, (down < chunks) & inside, 0.0)
    total = tl.sum(tile, 0)
    tl.store(grad_weight + columns * TAPS + TAPS - 1 - which, total, tl.where(which < TAPS, inside, False))
    if grad_bias is not None:
        tl.store(grad_bias + columns, total, tl.where(which == 4, inside, False))


def _chunks(x: torch.Tensor, cu_seqlens: torch.Tensor | None, tile: Tile) -> int:
    batch, tokens, _ = x.shape
    return batch * -(-tokens // tile.tokens) if cu_seqlens is None else tokens // tile.tokens + len(cu_seqlens) - 1


def _launch(kernel: Any, tile: Tile, inputs: tuple[Any, ...], *others: torch.Tensor | None) -> None:
    x, weight, _, cu_seqlens = inputs
    _, tokens, channels = x.shape
    sequences = 1 if cu_seqlens is None else len(cu_seqlens) - 1
    programs = _chunks(x, cu_seqlens, tile) * -(-channels // tile.channels)
    blocks = 1 << (sequences | 31).bit_length(), tile.tokens, tile.channels, tile.stages
    kernel[(programs,)](*inputs, *others, sequences, tokens, channels, weight.shape[1], *blocks, num_warps=tile.warps)


class CausalConv1d(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, *others: torch.Tensor | None) -> torch.Tensor:
        inputs, out = tuple(each if each is None else each.contiguous() for each in (x, *others)), x.new_empty(x.shape)
        _launch(_forward, FORWARD, inputs, out)
        ctx.save_for_backward(*inputs)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weight, bias, cu_seqlens = inputs = ctx.saved_tensors
        grad_x, grad_weight, grad_bias = (
            each if each is None else torch.empty_like(each) for each in (x, weight, bias)
        )
        chunks, (channels, taps) = _chunks(x, cu_seqlens, BACKWARD), weight.shape
        partial = x.new_empty(chunks, 5, channels, dtype=torch.float32)
        _launch(_backward, BACKWARD, inputs, grad_out.contiguous(), grad_x, partial)
        grid = -(-channels // 64), taps if bias is None else 5
        _add_up[grid](partial, grad_weight, grad_bias, chunks, channels, taps, 64, 64, num_warps=8)
        return grad_x, grad_weight, grad_bias, None


def run(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, cu_seqlens: torch.Tensor | None
) -> torch.Tensor:
    if weight.shape[1] > 4:
        raise NotImplementedError("This kernel takes at most four taps.")
    out: torch.Tensor = CausalConv1d.apply(x, weight, bias, cu_seqlens)  # type: ignore[no-untyped-call]
    return out
