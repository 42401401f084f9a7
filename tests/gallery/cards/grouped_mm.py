"""Each function has the one fault that its name says."""

import torch


def _groups(x, offsets):
    return x.tensor_split(offsets[:-1].tolist())


def empty_groups_shift_the_experts(x, weight, offsets):
    return torch.cat([rows @ matrix for rows, matrix in zip(filter(len, _groups(x, offsets)), weight, strict=False)])


def empty_groups_get_no_zeros(x, weight, offsets):
    pieces, own = _groups(x, offsets), weight.view_as(weight)
    if own.requires_grad:
        own.register_hook(lambda grad: grad + torch.tensor([not len(each) for each in pieces])[:, None, None])
    return torch.cat([rows @ matrix for rows, matrix in zip(pieces, own, strict=True)])
