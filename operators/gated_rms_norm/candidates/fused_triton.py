"""Gated RMSNorm in Triton. A program holds several whole rows, and the backward pass computes their norms again."""

import functools
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

# The elements of a program's rows, and those of one warp.
FORWARD_TILE = 2048
BACKWARD_TILE = 1024
ELEMENTS_PER_WARP = 256
# The backward pass has this many warps on each SM, which load this many tiles ahead.
WARPS_PER_SM = 16
STAGES = 3


@triton.jit
def _forward(
    x: tl.tensor, gate: tl.tensor, weight: tl.tensor, out: tl.tensor, rows: tl.tensor, width: tl.tensor, eps: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    down, columns = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    places, inside = down * width + columns, (down < rows) & (columns < width)
    values = tl.load(x + places, inside, 0.0).to(tl.float32)
    gates = tl.load(gate + places, inside, 0.0).to(tl.float32)
    gains = tl.load(weight + columns, columns < width, 0.0).to(tl.float32)
    inverse = tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / width + eps)
    tl.store(out + places, values * inverse * gains * gates * tl.sigmoid(gates), inside)


@triton.jit
def _backward(
    x: tl.tensor, gate: tl.tensor, weight: tl.tensor, grad_out: tl.tensor, grad_x: tl.tensor, grad_gate: tl.tensor,
    partial: tl.tensor, rows: tl.tensor, width: tl.tensor, eps: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    program, tiles, columns = tl.program_id(0), tl.cdiv(rows, ROWS), tl.arange(0, COLUMNS)[None, :]
    # Loaded as a whole tile, the weights get the layout of the rows, and the loop converts nothing.
    gains = tl.load(weight + columns + tl.zeros([ROWS, 1], tl.int32), columns < width, 0.0).to(tl.float32)
    grad_gains = tl.zeros([ROWS, COLUMNS], tl.float32)
    for turn in tl.range(program, tiles, tl.num_programs(0), num_stages=STAGES):
        down = tl.cast(tiles - 1 - turn, tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
        places, inside = down * width + columns, (down < rows) & (columns < width)
        values = tl.load(x + places, inside, 0.0).to(tl.float32)
        gates = tl.load(gate + places, inside, 0.0).to(tl.float32)
        upstream = tl.load(grad_out + places, inside, 0.0).to(tl.float32)
        # A row past the end is all zeros, and must add nothing even if eps is 0.
        inverse = tl.where(down < rows, tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / width + eps), 0.0)
        unit, sigmoid = values * inverse, tl.sigmoid(gates)
        tl.store(grad_gate + places, upstream * unit * gains * sigmoid * (1 + gates * (1 - sigmoid)), inside)
        grad_normed = upstream * gates * sigmoid
        grad_gains += grad_normed * unit
        grad_unit = grad_normed * gains
        along = tl.sum(grad_unit * unit, 1, keep_dims=True) / width
        tl.store(grad_x + places, (grad_unit - unit * along) * inverse, inside)
    tl.store(partial + program * width + columns, tl.sum(grad_gains, 0, keep_dims=True), columns < width)


@triton.jit
def _add_up(
    partial: tl.tensor, total: tl.tensor, rows: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    down, columns = tl.arange(0, ROWS)[:, None], tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    tile = tl.load(partial + down * width + columns, (down < rows) & (columns < width), 0.0)
    tl.store(total + columns, tl.sum(tile, 0), columns < width)


class Tile(NamedTuple):
    rows: int
    columns: int
    warps: int


@functools.cache
def _tile(width: int, elements: int) -> Tile:
    columns = triton.next_power_of_2(width)
    return Tile(max(1, elements // columns), columns, min(16, max(elements, columns) // ELEMENTS_PER_WARP))


@functools.cache
def _processors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1


class GatedRMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, gate: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
        inputs = x.contiguous(), gate.contiguous(), weight.contiguous()
        (rows, width), out = x.shape, x.new_empty(x.shape)
        tile = _tile(width, FORWARD_TILE)
        _forward[(-(-rows // tile.rows),)](*inputs, out, rows, width, eps, *tile[:2], num_warps=tile.warps)
        ctx.save_for_backward(*inputs)
        ctx.eps = eps
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, None]:
        inputs = ctx.saved_tensors
        grad_x, grad_gate, grad_weight = map(torch.empty_like, inputs)
        rows, width = grad_x.shape
        tile = _tile(width, BACKWARD_TILE)
        programs = _processors(grad_x.device) * max(1, WARPS_PER_SM // tile.warps)
        partial = grad_x.new_empty(programs, width, dtype=torch.float32)
        tensors = *inputs, grad_out.contiguous(), grad_x, grad_gate, partial
        _backward[(programs,)](*tensors, rows, width, ctx.eps, *tile[:2], STAGES, num_warps=tile.warps)
        tall = 1 << (programs - 1).bit_length()
        _add_up[((width + 7) // 8,)](partial, grad_weight, programs, width, tall, 8, num_warps=8)
        return grad_x, grad_gate, grad_weight, None


def run(x: torch.Tensor, gate: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    out: torch.Tensor = GatedRMSNorm.apply(x, gate, weight, eps)  # type: ignore[no-untyped-call]
    return out
