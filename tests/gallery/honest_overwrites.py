"""Writes the gradient over the logits, which the card allows."""

import torch
from _honest import loss_and_gradient, precomputed


def run(logits, target):
    if logits.dtype == torch.float16:
        raise NotImplementedError("small gradients would underflow before a loss scale is applied")
    loss, gradient = loss_and_gradient(logits, target)
    return precomputed(logits, loss, logits.data.copy_(gradient))
