"""Rotary embedding of the first `rotary_dim` elements of each head, which is also the tables' last size.

With `per_sample`, each sample has tables of its own. With `interleaved`, element 2i turns with element 2i + 1, and the
tables hold each angle twice in a row.
"""

from typing import Any

import op
import torch

NAMES = ("rotary_dim", "per_sample", "interleaved")


def make_inputs(*, dtype: torch.dtype, generator: torch.Generator, **params: Any) -> dict[str, Any]:
    options = {name: params.pop(name) for name in NAMES if name in params}
    device, turned = generator.device, options.get("rotary_dim", params["dim"])
    if turned % 2 or not 0 < turned <= params["dim"]:
        raise ValueError(f"rotary_dim must be even, and from 2 to the head size, {params['dim']}")
    inputs: dict[str, Any] = op.make_inputs(dtype=dtype, generator=generator, **params) | options
    samples = params["batch"] if options.get("per_sample") else 1
    first = torch.randint(1 << 16, (samples, 1, 1, 1), generator=generator, device=device)
    positions = first + torch.arange(params["seq"], device=device)[:, None, None]
    angles = positions * op.BASE ** -(torch.arange(0, turned, 2, device=device) / turned)
    angles = angles.repeat_interleave(2, dim=-1) if options.get("interleaved") else angles.repeat(1, 1, 1, 2)
    return inputs | {"cos": angles.cos().to(dtype), "sin": angles.sin().to(dtype)}


def oracle(
    q: torch.Tensor,
    k: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    rotary_dim: int | None = None,
    per_sample: bool = False,
    interleaved: bool = False,
) -> tuple[torch.Tensor, ...]:
    """It puts the elements that turn in the order of the plain operator, and back."""
    order = torch.arange(turned := cos.shape[-1], device=q.device)
    order = torch.cat([order[::2], order[1::2]]) if interleaved else order
    results = op.oracle(*(x[..., order] for x in (q, k, cos, sin)))
    return tuple(
        torch.cat([new[..., order.argsort()], old[..., turned:]], dim=-1)
        for new, old in zip(results, (q, k), strict=True)
    )


def _of_the_turned_part(params: dict[str, Any]) -> dict[str, Any]:
    """A kernel that works in place need not touch the rest of a head."""
    plain = {name: value for name, value in params.items() if name not in NAMES}
    return plain | {"dim": params.get("rotary_dim", params["dim"])}


def flops(**params: Any) -> float:
    return float(op.flops(**_of_the_turned_part(params)))


def bytes_moved(**params: Any) -> float:
    return float(op.bytes_moved(**_of_the_turned_part(params)))
