"""Values that training gives this operator. Each function changes the inputs in place, and card.toml names it."""

from typing import Any

Inputs = dict[str, Any]


def one_token(inputs: Inputs) -> None:
    """Every gradient goes to one row, where a sum in 16 bits stops growing and a plain store keeps only the last."""
    inputs["indices"].fill_(1)
