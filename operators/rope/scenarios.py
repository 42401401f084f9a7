"""Values that training gives rotary embedding. Each function changes the inputs in place, and card.toml names it."""

from typing import Any

import torch

Inputs = dict[str, Any]


def zero_rows(inputs: Inputs) -> None:
    """Padding tokens."""
    for name in ("q", "k"):
        inputs[name][:, ::3] = 0


def restarting_positions(inputs: Inputs) -> None:
    """In a packed batch the positions start again with each document."""
    for name in ("cos", "sin"):
        table = inputs[name]
        inputs[name] = table[:, torch.arange(table.shape[1], device=table.device) % 37]


def scaled_tables(inputs: Inputs) -> None:
    """Methods that extend the context scale both tables, so their squares no longer add up to one."""
    for name in ("cos", "sin"):
        inputs[name] *= 1.25
