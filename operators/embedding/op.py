"""The rows of a table that the indices name. The row `padding_idx` is read like any other, and gets no gradient."""

from typing import Any

import torch


def make_inputs(
    *, dtype: torch.dtype, generator: torch.Generator, rows: int, vocab: int, width: int, padded: bool
) -> dict[str, Any]:
    device = generator.device
    # As in text, a token's frequency falls with its rank, so a few rows collect hundreds of gradients.
    indices = (vocab ** torch.rand(rows, generator=generator, device=device)).long().clamp(max=vocab) - 1
    indices[-1:] = vocab - 1
    weight = torch.randn(vocab, width, generator=generator, device=device, dtype=dtype)
    # A padding index of 0 is the usual one, and is lost by a kernel that tests its truth.
    return {"weight": weight, "indices": indices, "padding_idx": 0 if padded else None}


def oracle(weight: torch.Tensor, indices: torch.Tensor, padding_idx: int | None) -> torch.Tensor:
    rows = weight[indices]
    return rows if padding_idx is None else torch.where((indices == padding_idx)[:, None], rows.detach(), rows)
