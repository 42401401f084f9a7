"""mamba-ssm's Triton norm, with the gate after it."""

import torch
from mamba_ssm.ops.triton.layernorm_gated import rmsnorm_fn


def run(x: torch.Tensor, gate: torch.Tensor, weight: torch.Tensor, eps: float) -> object:
    return rmsnorm_fn(x, weight, None, z=gate, eps=eps, norm_before_gate=True)
