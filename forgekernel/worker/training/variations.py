"""Vary a real call where the first batch and a new model's weights would hide a difference."""

import math
import re

import torch

from .calls import Call
from .values import norm_of, tensors_in

_SPECIAL_INDEX = re.compile(r"(ignore|pad)\w*_(index|idx|id)$")
# At this root mean square of the input an epsilon shows, and at that a soft cap does.
TINY, LARGE = 1e-3, 10.0


def with_other_values(call: Call) -> Call:
    """Weights that begin as ones or zeros are moved, and the indices gain 0 and any that mark padding."""
    generator, new = torch.Generator().manual_seed(0), {}
    named = [each for name, each in call.settings().items() if type(each) is int and _SPECIAL_INDEX.search(name)]
    given = tensors_in(call.arguments, modules=False)
    for name, tensor in call.tensors().items():
        if tensor.dim() == 1 and tensor.requires_grad:
            noise = torch.randn(tensor.shape, generator=generator).to(tensor)
            new[name] = (tensor.detach() + 0.5 * noise).requires_grad_()
        elif name in given and tensor.dtype == torch.int64 and tensor.numel() > 2 + len(named):
            new[name] = tensor.clone(memory_format=torch.contiguous_format)
            new[name].view(-1)[: 1 + len(named)] = torch.tensor([0, *named])
    return call.with_tensors(new)


def scaled(call: Call, size: float) -> Call:
    """Its first floating-point argument gets this root mean square."""
    given = tensors_in(call.arguments, modules=False).items()
    for name, first in (each for each in given if each[1].is_floating_point()):
        usual = max(norm_of(first) / math.sqrt(first.numel() or 1), 1e-30)
        return call.with_tensors({name: (first.detach() * (size / usual)).requires_grad_(first.requires_grad)})
    return call
