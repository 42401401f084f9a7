"""Each function has the one fault that its name says."""

import torch


def no_gradient_through_the_update(x, weight, a, b, scale):
    return x @ weight.T + scale * (x.detach() @ a.T @ b.T)


def fixed_scale(x, weight, a, b, scale):
    return torch.addmm(x @ weight.T, x @ a.T, b.T, alpha=2.0)
