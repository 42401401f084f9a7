"""Values that training gives this operator. Each function changes the inputs in place, and card.toml names it."""

from typing import Any

Inputs = dict[str, Any]


def first_step(inputs: Inputs) -> None:
    """Training starts with b at zero, and b must still get its gradient."""
    inputs["b"].zero_()
