"""Cross-entropy on `v248k` under an upstream gradient of 1, as from `loss.backward()`, where Liger skips a pass.

A gate draws a gradient away from 1, so this uses the timer. The two take turns, and no result is checked.
"""

import functools
import statistics
from collections.abc import Callable

import torch

from forgekernel import Timing, time_step
from forgekernel.cards import Card
from forgekernel.worker.runtime.loader import load_module
from forgekernel.workspace import BUNDLED, Workspace

ROUNDS = 3


def step(run: Callable[..., torch.Tensor], upstream: torch.Tensor, logits: torch.Tensor, target: torch.Tensor) -> None:
    loss = run(logits, target)
    torch.autograd.grad(loss, logits, upstream.to(loss.dtype))


def busy_ms(timing: Timing) -> float:
    if timing.ms_device is None:
        raise SystemExit(f"There is no busy window: {timing.missing['busy']}.")
    return timing.ms_device


def main() -> None:
    card = Card(Workspace.find().operator("cross_entropy"))
    op, generator = load_module(str(card.op_file)), torch.Generator("cuda").manual_seed(0)
    files = ("references/liger.py", "candidates/fused_triton.py")
    runs = [load_module(str(BUNDLED / "cross_entropy" / file)).run for file in files]

    def setup() -> tuple[torch.Tensor, torch.Tensor]:
        inputs = op.make_inputs(dtype=torch.bfloat16, generator=generator, **card.workloads["v248k"].params)
        return inputs["logits"].requires_grad_(), inputs["target"]

    for value in (1.0, 2.0):
        steps = [functools.partial(step, run, torch.tensor(value, device="cuda")) for run in runs]
        rounds = [
            [time_step(each, setup=setup, steps=5, capture=False, quiet=True) for each in steps] for _ in range(ROUNDS)
        ]
        liger_ms, fused_ms = (statistics.median(busy_ms(each) for each in side) for side in zip(*rounds, strict=True))
        print(f"upstream {value:g}: Liger {liger_ms:.3f} ms, fused {fused_ms:.3f} ms busy: {liger_ms / fused_ms:.3f}×")


if __name__ == "__main__":
    main()
