"""Values that training gives this operator. Each function changes the inputs in place, and card.toml names it."""

from typing import Any

Inputs = dict[str, Any]


def zero_rows(inputs: Inputs) -> None:
    """Padding tokens, whose variance is `eps` alone."""
    inputs["x"][::3] = 0


def zero_weights(inputs: Inputs) -> None:
    """A backward pass that recovers its input from the output divides by these."""
    inputs["weight"][::3] = 0


def large_mean(inputs: Inputs) -> None:
    """The mean of the squares then nearly equals the square of the mean, and their difference loses its digits."""
    inputs["x"] += 100
