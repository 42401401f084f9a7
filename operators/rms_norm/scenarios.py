"""Values that training gives RMSNorm. Each function changes the inputs in place, and card.toml names it."""

from typing import Any

Inputs = dict[str, Any]


def zero_rows(inputs: Inputs) -> None:
    """Padding tokens, whose norm is `eps` alone."""
    inputs["x"][::3] = 0


def zero_weights(inputs: Inputs) -> None:
    """A backward pass that recovers its input from the output divides by these."""
    inputs["weight"][::3] = 0


def outlier_channels(inputs: Inputs) -> None:
    """Trained models have a few channels that are far larger than the rest."""
    inputs["x"][..., ::61] *= 300
