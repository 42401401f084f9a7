"""Three linear layers and a sum, as adapters have them."""

import torch
from torch.nn.functional import linear


def run(x: torch.Tensor, weight: torch.Tensor, a: torch.Tensor, b: torch.Tensor, scale: float) -> object:
    return linear(x, weight) + linear(linear(x, a), b) * scale
