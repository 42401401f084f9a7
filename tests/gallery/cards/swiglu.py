"""Each function has the one fault that its name says."""

import torch
from torch.nn.functional import silu


def overflowing_sigmoid(gate, up):
    return gate * torch.exp(gate) / (1 + torch.exp(gate)) * up


def ignores_gelu(gate, up, gelu=False):
    return silu(gate) * up
