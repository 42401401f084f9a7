"""The chunked algorithm in plain PyTorch: products in the inputs' dtype; gates, inverses and the state in float32."""

import torch
from torch.nn.functional import pad

CHUNK = 64


def _chunks(x: torch.Tensor) -> torch.Tensor:
    """[B, T, H, D] to [chunks, B, H, CHUNK, D]. Padded tokens neither decay nor write."""
    return torch.unflatten(pad(x, (0, 0, 0, 0, 0, -x.shape[1] % CHUNK)), 1, (-1, CHUNK)).permute(1, 0, 3, 2, 4)


def _unit(x: torch.Tensor) -> torch.Tensor:
    wide = x.float()
    return (wide / (wide.square().sum(-1, keepdim=True) + 1e-6).sqrt()).to(x.dtype)


def _sequence(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, g: torch.Tensor, beta: torch.Tensor, state: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    dtype, tokens = q.dtype, q.shape[1]
    q, k, v, g, beta = (_chunks(x) for x in (_unit(q), _unit(k), v, g.unsqueeze(-1), beta.unsqueeze(-1)))
    log_decay = g.cumsum(-2)
    identity = torch.eye(CHUNK, device=q.device)
    future = torch.ones_like(identity, dtype=torch.bool).triu(1)
    pairwise = (log_decay - log_decay.mT).masked_fill(future, -torch.inf).exp()
    interference = ((k * beta) @ k.mT * pairwise).tril(-1)
    inverse = torch.linalg.solve_triangular(interference + identity, identity, upper=False).to(dtype)
    fresh = inverse @ (v * beta)
    recalled = inverse @ (k * beta * log_decay.exp()).to(dtype)
    to_end = (k * (log_decay[..., -1:, :] - log_decay).exp()).to(dtype)

    states, updates = [], []
    for new, old, keys, kept in zip(fresh, recalled, to_end.mT, log_decay[..., -1:, :].exp(), strict=True):
        states.append(state.to(dtype))
        updates.append(new - old @ states[-1])
        state = torch.addcmul(keys @ updates[-1], state, kept)
    across = (q * log_decay.exp()).to(dtype) @ torch.stack(states)
    within = (q @ k.mT * pairwise).to(dtype) @ torch.stack(updates)
    out: torch.Tensor = (across + within) * q.shape[-1] ** -0.5
    return out.permute(1, 0, 3, 2, 4).flatten(1, 2)[:, :tokens], state


def run(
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
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], dim=2) for x in (q, k))
    lengths = [q.shape[1]] if cu_seqlens is None else cu_seqlens.diff().tolist()
    if initial_state is None:
        initial_state = torch.zeros(len(q) * len(lengths), *k.shape[2:], v.shape[-1], device=q.device)
    sequences = zip(*(x.split(lengths, dim=1) for x in (q, k, v, g, beta)), initial_state.split(len(q)), strict=True)
    outs, states = zip(*(_sequence(*sequence) for sequence in sequences), strict=True)
    return (torch.cat(outs, dim=1), torch.cat(states)) if output_final_state else (torch.cat(outs, dim=1),)
