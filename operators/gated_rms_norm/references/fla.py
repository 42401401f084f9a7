"""fla's fused norm and gate."""

import torch
from fla.modules.norm.fused_norm_gate import rms_norm_gated


def run(x: torch.Tensor, gate: torch.Tensor, weight: torch.Tensor, eps: float) -> object:
    return rms_norm_gated(x, gate, weight, None, activation="swish", eps=eps)
