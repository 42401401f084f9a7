"""In bf16 with many rows, the weight's gradient is wrong: it is summed in the input's dtype."""

import torch
from _plain import rms_norm


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        out = rms_norm(x, weight, eps)
        ctx.save_for_backward(x, weight, out)
        ctx.eps = eps
        return out

    @staticmethod
    def backward(ctx, upstream):
        x, weight, _ = (t.float() for t in ctx.saved_tensors)
        scale = (x.square().mean(-1, keepdim=True) + ctx.eps).rsqrt()
        unit = x * scale
        inner = upstream.float() * weight
        grad_x = scale * (inner - unit * (inner * unit).mean(-1, keepdim=True))
        total = torch.zeros_like(ctx.saved_tensors[1])
        for row in upstream.float() * unit:
            total += row.to(total.dtype)
        return grad_x, total, None


def run(x, weight, eps):
    return Norm.apply(x, weight, eps)
