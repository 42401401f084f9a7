"""Values that training gives the delta rule. Each function changes the inputs in place, and card.toml names it."""

from typing import Any

Inputs = dict[str, Any]


def zero_rows(inputs: Inputs) -> None:
    """Padding tokens, whose queries and keys have no norm to divide by."""
    for name in ("q", "k", "v"):
        inputs[name][:, ::3] = 0


def zero_gates(inputs: Inputs) -> None:
    """Padding tokens neither write to the state nor let it decay."""
    for name in ("beta", "g"):
        inputs[name][:, ::3] = 0


def state_resets(inputs: Inputs) -> None:
    """A few tokens forget everything, among many that forget little."""
    inputs["g"][:, 20::50] = -100


def repeated_keys(inputs: Inputs) -> None:
    """A run of one token makes a chunk's triangular system dense, and a series for its inverse overflows."""
    inputs["k"][:, :100] = inputs["k"][:, :1].clone()
    inputs["beta"][:, :100] = 0.9375


def empty_sequences(inputs: Inputs) -> None:
    """A loader that pads its list of sequences repeats a boundary: at the start, in the middle or at the end."""
    if inputs.get("initial_state") is not None or inputs.get("output_final_state"):
        raise NotImplementedError("each empty sequence would need a state of its own")
    inputs["cu_seqlens"] = inputs["cu_seqlens"][[0, 0, 1, 1, 2, 3, 4, 4]]
