"""Each function has the one fault that its name says."""

import torch


def padding_in_the_variance(x, weight, bias, eps):
    mean, width = x.mean(-1, keepdim=True), x.shape[1]
    variance = (torch.nn.functional.pad(x, (0, -width % 128)) - mean).square().sum(-1, keepdim=True) / width
    return (x - mean) * (variance + eps).rsqrt() * weight + bias


def variance_in_one_pass(x, weight, bias, eps):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * (x.square().mean(-1, keepdim=True) - mean.square() + eps).rsqrt() * weight + bias
