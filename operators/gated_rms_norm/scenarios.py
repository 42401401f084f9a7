"""Values that training gives this operator. Each function changes the inputs in place, and card.toml names it."""

from typing import Any

Inputs = dict[str, Any]


def zero_rows(inputs: Inputs) -> None:
    """Padding tokens, whose norm is `eps` alone."""
    inputs["x"][::3] = 0


def zero_gates(inputs: Inputs) -> None:
    """A backward pass that recovers the norm's result from the output divides by these."""
    inputs["gate"][:, ::3] = 0


def saturated_gates(inputs: Inputs) -> None:
    """The exponential of either sign overflows float32."""
    inputs["gate"][:, 0], inputs["gate"][:, -1] = 100, -100
