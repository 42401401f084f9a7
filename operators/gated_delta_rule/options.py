"""The gated delta rule with `value_groups` heads of v, g and beta for each head of q and k, and values of `value_dim`.

A state is float32 of [sequences, value heads, D, value_dim]. With `output_final_state`, it also returns the last one.
"""

from typing import Any

import op
import torch

NAMES = ("initial_state", "output_final_state", "value_groups", "value_dim")


def _by_value_head(params: dict[str, Any]) -> dict[str, Any]:
    plain = {name: value for name, value in params.items() if name not in NAMES}
    return plain | {"heads": params["heads"] * params.get("value_groups", 1)}


def make_inputs(**params: Any) -> dict[str, Any]:
    generator, dim, value_dim = params["generator"], params["dim"], params.get("value_dim", params["dim"])
    inputs: dict[str, Any] = op.make_inputs(**_by_value_head(params))
    batch, tokens, value_heads, _ = inputs["v"].shape
    inputs |= {name: params[name] for name in NAMES if name in params}
    inputs |= {name: inputs[name][:, :, : params["heads"]].contiguous() for name in ("q", "k")}
    inputs["v"] = inputs["v"].new_empty(batch, tokens, value_heads, value_dim).normal_(generator=generator)
    if "initial_state" in params:
        shape = len(params.get("lengths", ())) or batch, value_heads, dim, value_dim
        inputs["initial_state"] = (
            torch.randn(shape, generator=generator, device=generator.device) if params["initial_state"] else None
        )
    return inputs


def oracle(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    cu_seqlens: torch.Tensor | None,
    initial_state: torch.Tensor | None = None,
    output_final_state: bool = False,
    value_groups: int = 1,
    value_dim: int | None = None,
) -> tuple[torch.Tensor, ...]:
    """Within a slice, the recurrence is a triangular system in the values that each token writes."""
    q, k = (x * (x.square().sum(dim=-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], dim=2) for x in (q, k))
    by_head = [x.transpose(1, 2) for x in (q * q.shape[-1] ** -0.5, k, v, g[..., None], beta[..., None])]
    lengths = [q.shape[1]] if cu_seqlens is None else cu_seqlens.diff().tolist()
    if initial_state is None:
        initial_state = q.new_zeros(len(q) * len(lengths), *k.shape[2:], v.shape[-1])
    pieces, last_states = [], []
    for state, *sequence in zip(initial_state.split(len(q)), *(x.split(lengths, dim=2) for x in by_head), strict=True):
        for query, key, value, gate, strength in zip(*(x.split(op.SLICE_TOKENS, dim=2) for x in sequence), strict=True):
            total = gate.cumsum(dim=2)
            between = (total - total.mT).tril().exp().tril()
            system = (strength * (key @ key.mT) * between).tril(-1)
            wanted = strength * (value - total.exp() * (key @ state))
            written = torch.linalg.solve_triangular(system, wanted, upper=False, unitriangular=True)
            pieces.append(total.exp() * (query @ state) + ((query @ key.mT) * between) @ written)
            state = total[:, :, -1:].exp() * state + (key * (total[:, :, -1:] - total).exp()).mT @ written
        last_states.append(state)
    out = torch.cat(pieces, dim=2).transpose(1, 2)
    return (out, torch.cat(last_states)) if output_final_state else (out,)


def flops(**params: Any) -> float:
    return float(op.flops(**_by_value_head(params)) * params.get("value_dim", params["dim"]) / params["dim"])


def bytes_moved(**params: Any) -> float:
    """Those of the plain operator at the smaller head size."""
    return float(op.bytes_moved(**params | {"dim": min(params["dim"], params.get("value_dim", params["dim"]))}))
