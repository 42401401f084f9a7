"""The update is added and scaled by the product that computes it, which saves two passes over the output."""

import torch


def run(x: torch.Tensor, weight: torch.Tensor, a: torch.Tensor, b: torch.Tensor, scale: float) -> object:
    return torch.addmm(x @ weight.T, x @ a.T, b.T, alpha=scale)
