"""Replacements for the sites of the example model. Each wrong one has the fault that its name says."""

import torch
from torch.nn import functional


def norm(x, weight, eps):
    return functional.rms_norm(x.float(), weight.shape, weight.float(), eps).to(x.dtype)


def fixed_eps(x, weight, eps):
    return norm(x, weight, 1e-6)


def norm_with_offset(x, weight, eps, offset=0.0):
    return norm(x, offset + weight, eps)


def norm_with_a_clamp(x, weight, eps, offset=0.0):
    return norm_with_offset(x.clamp(max=1e5), weight, eps, offset)


def dropout(self, x):
    return x * (torch.rand_like(x) >= self.p) / (1 - self.p)


def norm_forward(self, x):
    return norm(x, 1 + self.gain, self.epsilon)


def ignores_the_weight(self, x):
    return norm(x, 1 + self.gain - self.gain.detach(), self.epsilon)


def gradient_off_in_the_second_block(self, x):
    """The layers are told apart by a mark that the test's script puts on one."""
    return norm_forward(self, x + 0.02 * (x - x.detach()) if hasattr(self, "marked") else x)


def swiglu_gradient_off(gate, up):
    return functional.silu(gate + 0.02 * (gate - gate.detach())) * up


def raises(self, x):
    raise RuntimeError("no such width")


class Writes(torch.autograd.Function):
    """Computes `function` of x, and then writes over x or over the upstream gradient."""

    @staticmethod
    def forward(ctx, function, x, over_upstream, *others):
        with torch.enable_grad():
            ctx.inputs = [each.detach().clone().requires_grad_() for each in (x, *others)]
            ctx.out, ctx.over_upstream = function(*ctx.inputs), over_upstream
        if not over_upstream:
            x.data.zero_()
        return ctx.out.detach().clone()

    @staticmethod
    def backward(ctx, upstream):
        first, *others = (each.clone() for each in torch.autograd.grad(ctx.out, ctx.inputs, upstream))
        if ctx.over_upstream:
            upstream.data.zero_()
        return None, first, None, *others


def norm_over_its_input(x, weight, eps):
    return Writes.apply(lambda x, weight: norm(x, weight, eps), x, False, weight)


def norm_over_its_upstream(x, weight, eps):
    return Writes.apply(lambda x, weight: norm(x, weight, eps), x, True, weight)


def loss_over_the_logits(logits, target):
    return Writes.apply(lambda logits: functional.cross_entropy(logits, target), logits, False)


def loss(logits, target):
    return -logits.log_softmax(-1).gather(1, target[:, None]).mean()


def norm_in_float64(x, weight, eps):
    return norm(x, weight, eps).double()


def norm_without_eps(x, weight):
    return x
