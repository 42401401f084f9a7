"""flash-linear-attention's chunked gated delta rule."""

import torch
from fla.ops.gated_delta_rule import chunk_gated_delta_rule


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
) -> object:
    states = {"initial_state": initial_state, "output_final_state": output_final_state}
    return chunk_gated_delta_rule(q, k, v, g, beta, **states, use_qk_l2norm_in_kernel=True, cu_seqlens=cu_seqlens)
