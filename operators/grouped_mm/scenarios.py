"""Values that training gives this operator. Each function changes the inputs in place, and card.toml names it."""

from typing import Any

Inputs = dict[str, Any]


def zero_rows(inputs: Inputs) -> None:
    """Padding up to an expert's capacity."""
    inputs["x"][::3] = 0
