"""Derive a workload from one of the card's by its name alone, such as `h4k@rows=8192@dtype=float16`.

Baselines, history and the nightly's list therefore need nothing but the name.
"""

import difflib
import itertools
import json
import tomllib
from collections.abc import Collection, Sequence
from dataclasses import replace

from forgekernel.errors import UsageError
from forgekernel.util import config_files
from forgekernel.worker.protocol.cards import Workload

BACKWARD = "@phase=bwd"
_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", list: "a list such as [3,5]", str: "text"}


def split(name: str) -> tuple[str, list[tuple[str, str]]]:
    """The name or pattern that it starts from, and each key with the text of its value."""
    base, *changes = name.split("@")
    pairs = [each.partition("=") for each in changes]
    for key, _, text in pairs:
        if not (key.strip() and text.strip()):
            raise UsageError(f"{f'{key}={text}'.rstrip('=')!r} sets nothing. Write NAME=VALUE, such as rows=8192.")
    return base, [(key.strip(), text.strip()) for key, _, text in pairs]


def names_from_flags(
    workloads: Sequence[str], params: Sequence[str], sweeps: Sequence[str], dtype: str | None, no_grad: Sequence[str]
) -> list[str]:
    """A name that starts with @ stands for the default workloads."""
    axes = []
    for sweep in sweeps:
        key, _, text = sweep.partition("=")
        values = _value(f"[{text}]")
        texts = map(_text, values) if isinstance(values, list) else (each for each in text.split(",") if each.strip())
        axes.append([f"{key}={each}" for each in texts] or [key])
    fixed = [*params, *([f"dtype={dtype}"] if dtype else []), *(f"no-grad={each}" for each in no_grad)]
    if not (axes or fixed):
        return list(workloads)
    return ["@".join([base, *point, *fixed]) for base in workloads or [""] for point in itertools.product(*axes)]


def _value(text: str) -> object:
    """As in card.toml, but text needs no quotes."""
    try:
        value = tomllib.loads(f"value = {text.lower() if text.lower() in ('true', 'false') else text}")["value"]
        json.dumps(value, allow_nan=False)
    except (ValueError, TypeError):
        return text
    return value


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def name_with(base: str, key: str, value: object) -> str:
    return f"{base}@{key}={_text(value)}"


def no_such_parameter(op: str, name: str, known: Sequence[str]) -> str:
    close = "".join(f" Did you mean {each!r}?" for each in difflib.get_close_matches(name.lower(), known, n=1))
    return f"{op} has no parameter {name!r}.{close} Its parameters are: {', '.join(known) or 'none'}."


def _typed(key: str, text: str, usual: object, *, is_size: bool) -> object:
    value = text if isinstance(usual, str) else _value(text)
    if type(usual) is float and type(value) is int:
        value = float(value)
    # A card may write a scale as 1, and still take 0.5.
    fits = type(value) is type(usual) or (type(usual) is int and type(value) is float and not is_size)
    if type(usual) in _KINDS and not fits:
        raise UsageError(f"{key} must be {_KINDS[type(usual)]}, not {text!r}. For several values, use --sweep.")
    if is_size and isinstance(value, int) and value < 1:
        raise UsageError(f"{key} must be 1 or more in a timed workload, not {value}.")
    if "/" in text:
        raise UsageError(f"{key}={text} cannot be part of a workload's name. Give it a workload in card.toml.")
    return value


def derived(
    base: Workload,
    changes: Sequence[tuple[str, str]],
    *,
    op: str,
    parameters: dict[str, object],
    sizes: Collection[str],
    differentiable: Sequence[str],
) -> Workload:
    """`parameters` has a value that the card gives to each, or None."""
    workload, keys = base, [key for key, _ in changes if key != "no-grad"]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise UsageError(f"{twice[0]} is set twice. Give it one --param or one --sweep.")
    for key, text in dict.fromkeys(changes):
        if key in parameters:
            value = _typed(key, text, base.params.get(key, parameters[key]), is_size=key in sizes)
            workload, text = replace(workload, params=workload.params | {key: value}), _text(value)
        elif key == "dtype":
            text = _DTYPES.get(text.lower(), text.lower().removeprefix("torch."))
            if text not in _DTYPES.values():
                raise UsageError(f"A workload cannot be {text}. Choose from: {', '.join(_DTYPES.values())}.")
            workload = replace(workload, dtype=text)
        elif key == "no-grad":
            if text not in differentiable:
                hint = config_files.suggestion(text, differentiable) if differentiable else "It has no gradients."
                raise UsageError(f"{op} has no differentiable input {text!r}. {hint}")
            workload = replace(workload, no_grad=sorted([*workload.no_grad, text]))
        elif f"@{key}={text}" == BACKWARD and differentiable:
            workload = replace(workload, backward_only=True)
        else:
            raise UsageError(no_such_parameter(op, key, list(parameters)))
        workload = replace(workload, name=name_with(workload.name, key, text))
    if differentiable and set(workload.no_grad) == set(differentiable):
        raise UsageError("With every input frozen there is no backward pass. Use --phase fwd.")
    return workload
