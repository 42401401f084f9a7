"""AdamW on a list of tensors, whose two averages are float32. `step` counts from 1, and includes this step."""

from collections.abc import Sequence
from typing import Any

import torch


def make_inputs(
    *,
    dtype: torch.dtype,
    generator: torch.Generator,
    sizes: Sequence[int],
    copies: int,
    grad_scale: float,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
) -> dict[str, Any]:
    def normal(std: float) -> list[torch.Tensor]:
        return [std * torch.randn(size, generator=generator, device=generator.device) for size in [*sizes] * copies]

    return {
        "params": [each.to(dtype) for each in normal(0.1)],
        "grads": [each.to(dtype) for each in normal(grad_scale)],
        "exp_avgs": normal(0.3 * grad_scale),
        "exp_avg_sqs": [each.square() for each in normal(0.5 * grad_scale)],
        **{"step": step, "lr": lr, "betas": (beta1, beta2), "eps": eps, "weight_decay": weight_decay},
    }


def oracle(
    params: list[torch.Tensor],
    grads: list[torch.Tensor],
    exp_avgs: list[torch.Tensor],
    exp_avg_sqs: list[torch.Tensor],
    step: int,
    lr: float,
    betas: tuple[float, float],
    eps: float,
    weight_decay: float,
) -> None:
    for param, grad, first, second in zip(params, grads, exp_avgs, exp_avg_sqs, strict=True):
        first.copy_(betas[0] * first + (1 - betas[0]) * grad)
        second.copy_(betas[1] * second + (1 - betas[1]) * grad.square())
        direction = first / (1 - betas[0] ** step) / ((second / (1 - betas[1] ** step)).sqrt() + eps)
        param.sub_(lr * (direction + weight_decay * param))


def bytes_moved(*, itemsize: int, sizes: Sequence[int], copies: int, **_: Any) -> float:
    """The gradient is read, and the parameter and both averages are read and written."""
    return copies * sum(sizes) * (3 * itemsize + 16)
