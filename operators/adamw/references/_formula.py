"""AdamW by PyTorch's operations on whole lists, as its `foreach` optimizer has it. The arithmetic is in float32."""

import torch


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
    wide, gradients = [each.float() for each in params], [each.float() for each in grads]
    torch._foreach_mul_(wide, 1 - lr * weight_decay)
    torch._foreach_lerp_(exp_avgs, gradients, 1 - betas[0])
    torch._foreach_mul_(exp_avg_sqs, betas[1])
    torch._foreach_addcmul_(exp_avg_sqs, gradients, gradients, 1 - betas[1])
    roots = torch._foreach_sqrt(exp_avg_sqs)
    torch._foreach_div_(roots, (1 - betas[1] ** step) ** 0.5)
    torch._foreach_add_(roots, eps)
    torch._foreach_addcdiv_(wide, exp_avgs, roots, -lr / (1 - betas[0] ** step))
    if params[0].dtype != torch.float32:
        torch._foreach_copy_(params, wide)
