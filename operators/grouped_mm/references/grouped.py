"""PyTorch's grouped product."""

import torch


def run(x: torch.Tensor, weight: torch.Tensor, offsets: torch.Tensor) -> object:
    return torch.nn.functional.grouped_mm(x, weight, offs=offsets)
