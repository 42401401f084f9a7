"""The activation and the product in the inputs' dtype, as model code has them."""

import torch
from torch.nn import functional


def run(gate: torch.Tensor, up: torch.Tensor, gelu: bool = False) -> object:
    return (functional.gelu(gate, approximate="tanh") if gelu else functional.silu(gate)) * up
