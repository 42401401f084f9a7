"""Each function has the one fault that its name says."""

import torch


class Stores(torch.autograd.Function):
    @staticmethod
    def forward(ctx, weight, indices):
        ctx.indices, ctx.shape = indices, weight.shape
        return weight[indices]

    @staticmethod
    def backward(ctx, grad):
        return grad.new_zeros(ctx.shape).index_copy_(0, ctx.indices, grad), None


def repeats_overwrite(weight, indices, padding_idx):
    return Stores.apply(weight, indices)


def padding_index_zero_is_lost(weight, indices, padding_idx):
    return torch.nn.functional.embedding(indices, weight, padding_idx or None)


def sums_in_16_bits(weight, indices, padding_idx):
    """PyTorch's own, on the CPU."""
    return torch.nn.functional.embedding(indices, weight, padding_idx)
