"""Values that training gives this operator. Each function changes the inputs in place, and card.toml names it."""

from typing import Any

Inputs = dict[str, Any]


def zero_rows(inputs: Inputs) -> None:
    """Padding tokens."""
    inputs["x"][:, 5:40] = 0


def empty_sequences(inputs: Inputs) -> None:
    """A loader that pads its list of sequences repeats a boundary."""
    inputs["cu_seqlens"] = inputs["cu_seqlens"][[0, 0, 1, 1, 2, 3, 4, 4]]
