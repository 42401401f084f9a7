"""The norm and the gate in float32, as model code has them."""

import torch
from torch.nn.functional import rms_norm, silu


def run(x: torch.Tensor, gate: torch.Tensor, weight: torch.Tensor, eps: float) -> object:
    return (rms_norm(x.float(), weight.shape, weight.float(), eps) * silu(gate.float())).to(x.dtype)
