"""Attend within each packed sequence, where the `sdpa` reference masks one large square."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

# Not cuDNN, whose gradient of q is NaN when all the scores of a short sequence are very negative.
BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    """The fused backends take only aligned tensors, and that includes the upstream gradient."""
    is_plain = tensor.is_contiguous() and tensor.data_ptr() % 16 == 0
    return tensor if is_plain else tensor.clone(memory_format=torch.contiguous_format)


def run(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, cu_seqlens: torch.Tensor | None
) -> torch.Tensor:
    lengths = [q.shape[1]] if cu_seqlens is None else cu_seqlens.diff().tolist()
    grouped = q.shape[2] != k.shape[2]
    sequences = zip(*(_plain(x).transpose(1, 2).split(lengths, dim=2) for x in (q, k, v)), strict=True)
    with sdpa_kernel(BACKENDS):
        outputs = [
            scaled_dot_product_attention(query, key, value, is_causal=causal, enable_gqa=grouped).transpose(1, 2)
            for query, key, value in sequences
        ]
    out = outputs[0] if cu_seqlens is None else torch.cat(outputs, dim=1)
    if out.requires_grad:
        out.register_hook(_plain)
    return out
