"""Find the faults that show in a card's or a candidate's source, without running it. Whatever is unclear passes."""

import ast
import re
import sys
from collections.abc import Sequence
from inspect import Parameter
from pathlib import Path

from forgekernel.cards.card import Card
from forgekernel.cards.card_file import NEEDS
from forgekernel.cards.python_file import PythonFile
from forgekernel.errors import UsageError
from forgekernel.worker.protocol.cards import Implementation, Workload
from forgekernel.worker.runtime import binding

# Each function of op.py, and what it is given beside the workload's parameters.
_OF_A_CARD = {"make_inputs": {"dtype", "generator"}, "flops": {"phase"}, "bytes_moved": {"phase", "itemsize"}}


def _required(arguments: ast.arguments) -> set[str]:
    positional = [*arguments.posonlyargs, *arguments.args]
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    by_keyword = (each for each, default in keywords if not default)
    return {each.arg for each in (*positional[: len(positional) - len(arguments.defaults)], *by_keyword)}


def _accepted(arguments: ast.arguments) -> set[str]:
    return {each.arg for each in (*arguments.args, *arguments.kwonlyargs)}


def _misfit(arguments: ast.arguments, sure: set[str], possible: set[str] | None) -> str | None:
    """Why a call by keyword must fail. It has the `sure` names, and none beyond the `possible` ones."""
    if not arguments.kwarg and (unknown := sure - _accepted(arguments)):
        return f"does not take {', '.join(sorted(unknown))}"
    if possible is not None and (lacking := _required(arguments) - possible):
        return f"needs {', '.join(sorted(lacking))}"
    return None


def _check_op(op: PythonFile, workloads: Sequence[Workload]) -> None:
    for name, given in _OF_A_CARD.items():
        arguments = op.arguments(name, NEEDS) if name == "make_inputs" or op.bindings(name) else None
        for workload in workloads:
            names = given | workload.params.keys()
            if arguments and (fault := _misfit(arguments, names, names)):
                raise UsageError(f"{op.file}: `{name}` {fault}, but {workload.name} gives {', '.join(sorted(names))}.")


def check_card(card: Card, workloads: Sequence[Workload]) -> None:
    spec = card.for_worker()
    by_file: dict[str, list[Workload]] = {}
    for workload in workloads:
        by_file.setdefault(spec.for_workload(workload).op_file, []).append(workload)
    for file, its_workloads in by_file.items():
        _check_op(PythonFile(Path(file)), its_workloads)
    check_implementation(card, spec.trusted)


def _parameters(arguments: ast.arguments) -> list[Parameter]:
    required = _required(arguments)
    kinds = (
        (arguments.posonlyargs, Parameter.POSITIONAL_ONLY),
        (arguments.args, Parameter.POSITIONAL_OR_KEYWORD),
        (arguments.kwonlyargs, Parameter.KEYWORD_ONLY),
    )
    return [
        Parameter(each.arg, kind, default=Parameter.empty if each.arg in required else ...)
        for some, kind in kinds
        for each in some
    ]


def _require_bindable(card: Card, module: PythonFile, name: str) -> None:
    op, (first, dot, _) = PythonFile(card.op_file), name.partition(".")
    if op.defines("adapt") or module.bindings("__getattr__"):
        return
    arguments = module.arguments(first, "Define it, or name one as FILE:FUNCTION.")
    inputs = op.arguments("oracle", NEEDS)
    if dot or not (arguments and inputs) or arguments.vararg or arguments.kwarg or inputs.kwarg:
        return
    every = [*inputs.args, *inputs.kwonlyargs]
    # Any other input may turn out to be None.
    sure = [
        each.arg for each in every if each.annotation and not re.search("None|Optional", ast.unparse(each.annotation))
    ]
    names = [each.arg for each in every if each.arg not in card.file.options]
    parameters = [each for each in _parameters(arguments) if each.name not in card.file.options]
    try:
        binding.match(parameters, names, set(names) - (set(sure) & _required(inputs)))
    except binding.Unbindable as cause:
        raise UsageError(f"{module.file}: {binding.wrapper_advice(name, parameters, names, cause)}") from None


def check_implementation(card: Card, implementation: Implementation) -> list[str]:
    """Returns the modules that it and its neighbours import from outside the standard library."""
    file, name = Path(implementation.file), implementation.function
    if not implementation.file:
        return [implementation.module.partition(".")[0]]
    if file.suffix.lower() == ".json" and PythonFile(card.op_file).defines("adapt"):
        return []
    module = PythonFile(file)
    _require_bindable(card, module, name)
    modules, outside = {file: module}, set()
    libraries, waiting = {"torch", *(each.table.package for each in card.references.values())}, [module]
    while waiting:
        for imported in set(waiting.pop().imports()) - sys.stdlib_module_names:
            neighbour, helper = (each.with_name(f"{imported}.py") for each in (file, card.op_file))
            # A neighbour hides no installed package, and a card's `torch.py` is named after one.
            if imported in libraries:
                outside.add(imported)
            elif neighbour.is_file() and neighbour not in modules:
                modules[neighbour] = PythonFile(neighbour)
                waiting.append(modules[neighbour])
            elif not (neighbour.is_file() or file.with_name(imported).is_dir() or helper.is_file()):
                outside.add(imported)
    return sorted(outside - {each.name for each in file.parents})
