import torch


def run(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x + y
