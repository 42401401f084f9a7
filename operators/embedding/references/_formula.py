"""PyTorch's own embedding."""

import torch


def run(weight: torch.Tensor, indices: torch.Tensor, padding_idx: int | None) -> object:
    return torch.nn.functional.embedding(indices, weight, padding_idx)
