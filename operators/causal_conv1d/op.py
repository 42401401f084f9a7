"""SiLU of a causal convolution of each channel by itself. The last tap of `weight`, [D, taps], meets the newest token.

Packed sequences lie end to end in a batch of one, and none sees the one before it.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch


def make_inputs(
    *,
    dtype: torch.dtype,
    generator: torch.Generator,
    channels: int,
    taps: int,
    bias: bool,
    channels_first: bool,
    spread: float,
    batch: int = 1,
    tokens: int = 0,
    lengths: Sequence[int] = (),
) -> dict[str, Any]:
    normal = functools.partial(torch.randn, dtype=dtype, generator=generator, device=generator.device)
    x, offsets = normal(batch, tokens or sum(lengths), channels).mul_(spread), [0, *itertools.accumulate(lengths)]
    return {
        "x": x.mT.contiguous().mT if channels_first else x,
        "weight": normal(channels, taps).mul_(taps**-0.5),
        "bias": normal(channels) if bias else None,
        "cu_seqlens": torch.tensor(offsets, dtype=torch.int32, device=generator.device) if lengths else None,
    }


def oracle(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, cu_seqlens: torch.Tensor | None
) -> torch.Tensor:
    pieces, taps = [], weight.shape[1]
    for sequence in [x] if cu_seqlens is None else x.split(cu_seqlens.diff().tolist(), dim=1):
        padded, length = torch.nn.functional.pad(sequence, (0, 0, taps - 1, 0)), sequence.shape[1]
        total = padded[:, :length] * weight[:, 0]
        for tap in range(1, taps):
            total = total + padded[:, tap : tap + length] * weight[:, tap]
        pieces.append(total if bias is None else total + bias)
    return (whole := torch.cat(pieces, dim=1)) * whole.sigmoid()


def flops(
    *, phase: str, channels: int, taps: int, batch: int = 1, tokens: int = 0, lengths: Sequence[int] = (), **_: Any
) -> float:
    """PyTorch's own count takes the weight's gradient for that of a dense convolution."""
    return (6 if phase == "train" else 2) * batch * (tokens or sum(lengths)) * channels * taps


def bytes_moved(
    *, phase: str, itemsize: int, channels: int, batch: int = 1, tokens: int = 0, lengths: Sequence[int] = (), **_: Any
) -> float:
    """x and the output once each, and in training a gradient for each."""
    return (4 if phase == "train" else 2) * batch * (tokens or sum(lengths)) * channels * itemsize
