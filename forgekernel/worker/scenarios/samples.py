"""Give a kernel the values that `forge capture` took from a training step."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .step import Change, NotApplicable, Run, Tensors, through

VERSION = 1


@contextlib.contextmanager
def with_sampled_values(run: Run, file: str) -> Iterator[Run]:
    sample = torch.load(file, weights_only=True)
    if sample["schema_version"] != VERSION:
        raise NotApplicable(f"A later version of forge wrote {file}. Upgrade, or run `forge capture` again.")

    def becoming(values: torch.Tensor) -> Change:
        def change(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.shape != values.shape:
                raise NotApplicable(f"The card's sizes have changed since {file} was made. Run `forge capture` again.")
            return torch.empty_like(tensor).copy_(values)

        return change

    def wrapped(**inputs: Any) -> Tensors:
        outputs = run(
            **inputs | {name: through(inputs[name], becoming(each)) for name, each in sample["inputs"].items()}
        )
        upstream = sample["upstream"].items()
        return outputs | {name: through(outputs[name], torch.clone, becoming(each)) for name, each in upstream}

    yield wrapped
