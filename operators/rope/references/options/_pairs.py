"""flash-attn and fla turn one tensor at a time, by tables of [S, rotary_dim / 2] that all samples share."""

import functools
from collections.abc import Callable

import torch


@functools.lru_cache(maxsize=2)
def _one_of_each_pair(table: torch.Tensor, interleaved: bool) -> torch.Tensor:
    """Cached by identity: a model keeps its tables in this form, so a training step does not copy them."""
    return table[0, :, 0, slice(None, None, 2) if interleaved else slice(table.shape[-1] // 2)].contiguous()


def rotate(
    function: Callable[..., torch.Tensor],
    q: torch.Tensor,
    k: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    rotary_dim: int | None = None,
    interleaved: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    cos, sin = _one_of_each_pair(cos, interleaved), _one_of_each_pair(sin, interleaved)
    return function(q, cos, sin, interleaved), function(k, cos, sin, interleaved)
