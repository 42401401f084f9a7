"""PyTorch's fused AdamW."""

import functools
from typing import Any

import torch


@functools.cache
def _on_device(step: int, device: torch.device) -> torch.Tensor:
    """An optimizer keeps its count there."""
    return torch.tensor(float(step), device=device)


def run(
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
    steps = [_on_device(step, params[0].device)] * len(params)
    settings: dict[str, Any] = {
        "lr": lr,
        "beta1": betas[0],
        "beta2": betas[1],
        "eps": eps,
        "weight_decay": weight_decay,
    }
    torch._fused_adamw_(params, grads, exp_avgs, exp_avg_sqs, [], steps, **settings, amsgrad=False, maximize=False)
