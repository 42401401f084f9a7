"""Each function has the one fault that its name says."""

import torch
from torch.nn.functional import conv1d, silu


def _convolve(x, weight, bias):
    return silu(
        conv1d(x.mT, weight[:, None], bias, padding=weight.shape[1] - 1, groups=len(weight)).mT[:, : x.shape[1]]
    )


def sees_the_sequence_before(x, weight, bias, cu_seqlens):
    return _convolve(x, weight, bias)


def skips_short_sequences(x, weight, bias, cu_seqlens):
    sequences = x.split(cu_seqlens.diff().tolist(), dim=1)
    return torch.cat([_convolve(each, weight, bias) * (each.shape[1] >= weight.shape[1]) for each in sequences], dim=1)
