"""Import a card's `op.py` or an implementation by path, or an installed module by its name."""

import difflib
import functools
import importlib
import importlib.util
import itertools
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from ..protocol.cards import CardSpec, Implementation, Side
from ..protocol.findings import Finding
from ..supervisor import processes
from . import binding, packages, solutions
from .checkout_imports import CheckoutImports
from .native_sources import NativeSources
from .sources import Sources

_numbers = itertools.count()
_loaded: dict[str, ModuleType] = {}


def load_module(file: str, sources: Sources | None = None) -> ModuleType:
    # Neighbouring files can be imported. They come last, so that they hide no installed package.
    sys.path.append(str(Path(file).parent))
    # The file's own name is no good: a reference called `torch.py` or `fla.py` would replace the library.
    name = f"forge_loaded_{next(_numbers)}"
    loader = (sources or Sources(Path(file))).loader(name, file)
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    _loaded[file] = module
    return module


def _put_before_the_card(folder: Path, card_folder: Path) -> None:
    """The card was loaded first, so its helpers would stand in for an implementation's of the same names."""
    card = str(card_folder)
    sys.path[:] = [*(entry for entry in sys.path if entry != card), str(folder), card]
    for name, module in list(sys.modules.items()):
        top, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__")
        of_the_card = isinstance(file, str) and file.startswith((f"{card}/{top}.", f"{card}/{top}/"))
        if of_the_card and ((folder / f"{top}.py").is_file() or (folder / top).is_dir()):
            del sys.modules[name]


def load_op(card: CardSpec) -> ModuleType:
    return _loaded.get(card.op_file) or load_module(card.op_file)


class LoadedSide:
    """An imported implementation. Which function a step calls, and how, depends on the options that it sets."""

    def __init__(self, side: Side, card: CardSpec, journal: str | None = None) -> None:
        self._side = side
        self._functions = {side.implementation: _function_of(side, card, journal)}

    def _function(self, card: CardSpec) -> Callable[..., object]:
        implementation = card.with_options(self._side.implementation)
        if implementation not in self._functions:
            self._functions[implementation] = _function_of(replace(self._side, implementation=implementation), card)
        return self._functions[implementation]

    def named_options(self, card: CardSpec) -> list[str]:
        return binding.named(binding.parameters_of(self._function(card)), card.option_tables)

    def kernel(self, card: CardSpec) -> Callable[..., object]:
        function, name, tables = self._function(card), self._side.implementation.function, card.option_tables
        for option in (each for each in card.given if each not in self.named_options(card)):
            # A reference that was not written for other shapes could be silently wrong on them.
            if not tables[option].shape or self._side.role == "reference":
                raise Finding("error", f"`{name}` has no argument named `{option}`, which this workload sets.")
        if not (card.op_file and hasattr(op := load_op(card), "oracle")):
            return function
        return binding.bound(function, name, op.oracle, card.options_off, card.given)


def load_implementation(implementation: Implementation, card: CardSpec) -> Callable[..., object]:
    return load_side(Side("", implementation), card)


def load_side(side: Side, card: CardSpec, journal: str | None = None) -> Callable[..., object]:
    return LoadedSide(side, card, journal).kernel(card)


def _function_of(side: Side, card: CardSpec, journal: str | None = None) -> Callable[..., object]:
    file, name = side.implementation.file, side.implementation.function
    dotted = side.implementation.module
    if is_installed := not file:
        file = str(Path.cwd() / dotted)
    op = load_op(card) if card.op_file else None
    root = None
    if (folder := Path(file).parent) != (card_folder := Path(card.op_file).parent):
        _put_before_the_card(folder, card_folder)
    if checkout := side.checkout:
        working_tree, root = (Path(each).resolve().parents[checkout.depth] for each in (checkout.current_file, file))
        CheckoutImports(working_tree, root).enter()
    if side.role == "candidate":
        os.environ[processes.CANDIDATE_MARKER] = os.environ.get(processes.MARKER, "")
    sources = NativeSources(Path(file), side.pinned, journal, root)
    # It stays, for the imports that a step makes.
    sys.meta_path[:] = [sources, *(finder for finder in sys.meta_path if not isinstance(finder, Sources))]
    if is_installed:
        module = importlib.import_module(dotted)
    elif Path(file).suffix.lower() == ".json":
        module = solutions.load_packed(Path(file), sources.source_of(file), op)
    elif dotted := dotted or packages.name_in_package(Path(file), sources.source_of(file)):
        sources.add_root(packages.root_of(Path(file), dotted))
        sys.path.append(str(folder))
        module = packages.import_from(file, dotted)
    else:
        module = load_module(file, sources)
    function: Callable[..., object] | None = solutions.adapted(op, module, name) or binding.member(module, name)
    if not callable(function):
        close = difflib.get_close_matches(name, [each for each in vars(module) if each != name], n=1)
        remedy = f"Did you mean `{close[0]}`?" if close else "Define it, or name one as FILE:FUNCTION."
        raise Finding("error", f"{Path(file).name} has no function `{name}`. {remedy}")
    settings = side.implementation.settings
    return functools.partial(function, **settings) if settings else function
