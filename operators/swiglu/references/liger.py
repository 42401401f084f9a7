"""Liger's SwiGLU and GeGLU. The backward pass writes the gradients over the inputs."""

import torch
from liger_kernel.transformers.functional import liger_geglu, liger_swiglu


def run(gate: torch.Tensor, up: torch.Tensor, gelu: bool = False) -> object:
    return (liger_geglu if gelu else liger_swiglu)(gate, up)
