"""Pass a card's inputs to a function whose arguments have other names, or refuse if that would be a guess.

A script that reproduces a failure gets a copy of this source.
"""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any


class Unbindable(TypeError):
    """The message says why."""


def member(module: object, path: str) -> Any:
    """The object with this dotted name, or None. An `autograd.Function` stands for its `apply`."""
    found = module
    for name in path.split("."):
        found = getattr(found, name, None)
    return member(found, "apply") if isinstance(found, type) and hasattr(found, "setup_context") else found


def parameters_of(function: Callable[..., object]) -> list[inspect.Parameter]:
    """Those of `forward` for a module or an `autograd.Function`. A builtin is taken to have `*args`."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type) and function.__name__ == "apply" and hasattr(owner, "setup_context"):
        # torch gives `forward` a ctx unless the class overrides `setup_context`.
        has_ctx = sum("setup_context" in vars(each) for each in owner.__mro__) == 1
        parameters = list(inspect.signature(member(owner, "forward")).parameters.values())
        if has_ctx and parameters and parameters[0].kind != inspect.Parameter.VAR_POSITIONAL:
            del parameters[0]
        return [
            each.replace(kind=each.POSITIONAL_ONLY) if each.kind == each.POSITIONAL_OR_KEYWORD else each
            for each in parameters
            if each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD)
        ]
    try:
        return list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    except ValueError:
        return [inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)]


def required(parameters: Sequence[inspect.Parameter]) -> list[str]:
    variable = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [each.name for each in parameters if each.default is each.empty and each.kind not in variable]


def names_of(parameters: Sequence[inspect.Parameter]) -> list[str]:
    """Without `*args` and `**kwargs`."""
    return [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def named(parameters: Sequence[inspect.Parameter], options: Collection[str]) -> list[str]:
    return [name for name in options if name in names_of(parameters)]


def hides_signature(function: Callable[..., object]) -> bool:
    kinds = [each.kind for each in parameters_of(function)]
    return kinds == [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]


def takes_by_keyword(parameters: Sequence[inspect.Parameter], inputs: Collection[str]) -> bool:
    keywords = {each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters)
    return (takes_any or keywords >= set(inputs)) and set(required(parameters)) <= keywords & set(inputs)


def match(parameters: Sequence[inspect.Parameter], inputs: Sequence[str], absent: Collection[str]) -> dict[str, str]:
    """The input for each parameter that gets one. The `absent` inputs are None, and need no parameter.

    Names decide first: the same one, then one in another letter case, then a longer one such as `is_causal`.
    """
    places = names_of(parameters)
    needed, matched = required(parameters), {name: name for name in inputs if name in places}
    for fits in (str.__eq__, extends):
        for name in (each for each in inputs if each not in matched.values()):
            if len(alike := [each for each in places if each not in matched and fits(each.lower(), name.lower())]) == 1:
                matched[alike[0]] = name
    left = [name for name in inputs if name not in matched.values()]
    # A parameter with a default is often a setting of its own, such as a dropout rate.
    free = [each for each in places if each not in matched and (each in needed or len(places) == len(inputs))]
    if len(present := [name for name in left if name not in absent]) == len(free) == 1:
        matched[free[0]] = present[0]
    else:
        matched |= {place: name for place, name in zip(places, inputs, strict=False) if place in free and name in left}
    if lacking := [each for each in needed if each not in matched]:
        raise Unbindable(f"it needs {', '.join(lacking)}")
    if homeless := [name for name in inputs if name not in matched.values() and name not in absent]:
        raise Unbindable(f"it has no argument for {', '.join(homeless)}")
    return matched


def extends(parameter: str, name: str) -> bool:
    return len(name) > 2 and (
        parameter in (f"is_{name}", f"{name}s") or (name == "eps" and parameter.endswith("epsilon"))
    )


def wrapper_advice(name: str, parameters: Sequence[inspect.Parameter], inputs: Sequence[str], cause: object) -> str:
    shown = [each.name for each in parameters if each.name in required(parameters)]
    known = {each.lower(): each for each in inputs}
    arguments = ", ".join(known.get(each.lower(), f"<{each}>") for each in shown)
    signature = ", ".join(str(each.replace(annotation=each.empty)) for each in parameters)
    return (
        f"The card's inputs cannot be passed to {name}({signature}) without a guess: {cause}. Write a wrapper that "
        f"passes each one:\n    def run({', '.join(inputs)}):\n        return {name}({arguments}, ...)"
    )


class Bound:
    """Calls a function with the inputs that it is given by keyword. `order` is that of the oracle's arguments.

    `options` has the value that turns each of the card's options off. They go only to arguments of the same names.
    """

    def __init__(
        self, function: Callable[..., object], name: str, order: Sequence[str], options: Mapping[str, object]
    ) -> None:
        self._function, self._name, self._order, self._options = function, name, order, options
        self._parameters = parameters_of(function)
        self._off = {name: options[name] for name in required(self._parameters) if name in options}
        self._matches: dict[tuple[bool, ...], dict[str, str]] = {}

    def _match(self, inputs: Mapping[str, object]) -> dict[str, str]:
        key = tuple(value is None for value in inputs.values())
        if key not in self._matches:
            names = [name for name in dict.fromkeys([*self._order, *inputs]) if name in inputs]
            names = [name for name in names if name not in self._options]
            if self._parameters and self._parameters[0].kind == inspect.Parameter.VAR_POSITIONAL:
                self._parameters[:1] = [
                    inspect.Parameter(f"argument_{number}", inspect.Parameter.POSITIONAL_ONLY)
                    for number, _ in enumerate(names, 1)
                ]
            others = [each for each in self._parameters if each.name not in self._options]
            options = {name: name for name in named(self._parameters, self._options) if name in inputs}
            try:
                self._matches[key] = match(others, names, [each for each in names if inputs[each] is None]) | options
            except Unbindable as cause:
                raise Unbindable(wrapper_advice(self._name, self._parameters, names, cause)) from None
        return self._matches[key]

    def describe(self, inputs: Mapping[str, object]) -> str:
        """Say which inputs go under another name, or give "" if none does."""
        pairs = [f"{name} as {place}" for place, name in self._match(inputs).items() if place != name]
        return (
            f"The arguments of {self._name} have other names than the card's inputs. It gets {', '.join(pairs)}."
            if pairs
            else ""
        )

    def __call__(self, /, **inputs: object) -> object:
        given = self._off | {place: inputs[name] for place, name in self._match(inputs).items()}
        # An `autograd.Function` returns a gradient for each parameter of `forward`, so it gets the defaults too.
        leading = [given.pop(each.name, each.default) for each in self._parameters if each.kind == each.POSITIONAL_ONLY]
        return self._function(*leading, **given)


def bound(
    function: Callable[..., object],
    name: str,
    oracle: Callable[..., object],
    options: Mapping[str, object] | None = None,
    given: Sequence[str] = (),
) -> Callable[..., object]:
    """The function itself if it takes the card's inputs by keyword, so that a timed call costs nothing more.

    The `given` options are among the inputs. The function does not get those that it does not name.
    """
    inputs, parameters, options = parameters_of(oracle), parameters_of(function), options or {}
    names = names_of(inputs)
    if any(each.kind == each.VAR_KEYWORD for each in inputs):
        names += [
            each.name for each in parameters if each.name in required(parameters) and each.kind != each.POSITIONAL_ONLY
        ]
    names = [each for each in names if each not in options]
    own = [each for each in names if each in required(inputs) or any(each == one.name for one in parameters)]
    is_direct = takes_by_keyword(parameters, [*own, *given]) and len(named(parameters, given)) == len(given)
    return function if is_direct else Bound(function, name, names, options)
