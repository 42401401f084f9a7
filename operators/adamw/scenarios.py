"""Values that training gives this operator. Each function changes the inputs in place, and card.toml names it."""

from typing import Any

Inputs = dict[str, Any]


def no_gradient(inputs: Inputs) -> None:
    """The rows of tokens that have never occurred, where only `eps` keeps the step finite."""
    for name in ("grads", "exp_avgs", "exp_avg_sqs"):
        for each in inputs[name]:
            each[::3] = 0
