"""fla's RMSNorm, which has no offset."""

import sys

import torch
from fla.modules import RMSNorm

# The function lies beside the class, in a module whose name differs between releases.
_rms_norm = sys.modules[RMSNorm.__module__].rms_norm


def run(
    x: torch.Tensor,
    weight: torch.Tensor,
    eps: float,
    residual: torch.Tensor | None = None,
    leading_axes: int | None = None,
) -> object:
    return _rms_norm(x, weight, bias=None, residual=residual, eps=eps, prenorm=residual is not None)
