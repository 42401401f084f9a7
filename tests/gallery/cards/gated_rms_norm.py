"""Each function has the one fault that its name says."""

import torch
from torch.nn.functional import rms_norm, silu


def eps_outside_the_root(x, gate, weight, eps):
    return x / (x.square().mean(-1, keepdim=True).sqrt() + eps) * weight * silu(gate)


def overflowing_sigmoid(x, gate, weight, eps):
    return rms_norm(x, weight.shape, weight, eps) * gate * torch.exp(gate) / (1 + torch.exp(gate))


def fixed_eps(x, gate, weight, eps):
    return (rms_norm(x.float(), weight.shape, weight.float(), 1e-6) * silu(gate.float())).to(x.dtype)
