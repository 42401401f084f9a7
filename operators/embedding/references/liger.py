"""Liger's embedding. Its kernels have no padding index."""

import torch
from liger_kernel.ops import LigerEmbeddingFunction


def run(weight: torch.Tensor, indices: torch.Tensor, padding_idx: int | None) -> object:
    if padding_idx is not None:
        raise NotImplementedError("Liger's embedding has no padding index")
    return LigerEmbeddingFunction.apply(weight, indices)
