"""The rotation in the inputs' dtype, as model code has it."""

import torch


def _rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, interleaved: bool) -> torch.Tensor:
    x, rest = x[..., : cos.shape[-1]], x[..., cos.shape[-1] :]
    if interleaved:
        partners = torch.stack([-x[..., 1::2], x[..., ::2]], dim=-1).flatten(-2)
    else:
        low, high = x.chunk(2, dim=-1)
        partners = torch.cat([-high, low], dim=-1)
    turned = x * cos + partners * sin
    return torch.cat([turned, rest], dim=-1) if rest.shape[-1] else turned


def run(
    q: torch.Tensor,
    k: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    rotary_dim: int | None = None,
    per_sample: bool = False,
    interleaved: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    return _rotate(q, cos, sin, interleaved), _rotate(k, cos, sin, interleaved)
