"""The sum of two vectors."""

from typing import Any

import torch


def make_inputs(*, dtype: torch.dtype, generator: torch.Generator, size: int) -> dict[str, Any]:
    return {name: torch.randn(size, generator=generator, device=generator.device, dtype=dtype) for name in "xy"}


def oracle(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x + y


def flops(*, size: int, **_: Any) -> float:
    return size


def bytes_moved(*, itemsize: int, size: int, **_: Any) -> float:
    return 3 * size * itemsize
