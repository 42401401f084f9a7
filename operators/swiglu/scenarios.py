"""Values that training gives this operator. Each function changes the inputs in place, and card.toml names it."""

from typing import Any

Inputs = dict[str, Any]


def zero_gates(inputs: Inputs) -> None:
    """A backward pass that recovers the sigmoid from the activation divides by these."""
    inputs["gate"][::3] = 0
