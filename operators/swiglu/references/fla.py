"""fla's SwiGLU."""

import torch
from fla.modules.activations.ops import swiglu


def run(gate: torch.Tensor, up: torch.Tensor) -> object:
    return swiglu(gate, up)
