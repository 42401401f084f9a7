"""Each function has the one fault that its name says."""

import torch


def _update(root, decay, params, grads, exp_avgs, exp_avg_sqs, step, lr, betas, eps, weight_decay):
    for param, grad, first, second in zip(params, grads, exp_avgs, exp_avg_sqs, strict=True):
        first.lerp_(grad, 1 - betas[0])
        second.lerp_(grad.square(), 1 - betas[1])
        direction = first / (1 - betas[0] ** step) / root(second / (1 - betas[1] ** step), eps)
        param -= lr * (direction + weight_decay * decay(param, lr * direction))


def eps_inside_the_root(**inputs):
    _update(lambda second, eps: torch.sqrt(second + eps), lambda param, _: param, **inputs)


def decay_after_the_step(**inputs):
    _update(lambda second, eps: second.sqrt() + eps, lambda param, change: param - change, **inputs)


def fixed_betas(**inputs):
    _update(lambda second, eps: second.sqrt() + eps, lambda param, _: param, **inputs | {"betas": (0.9, 0.95)})
