"""Load cards and kernels into the training process, where they must not meet each other's helpers or the script's."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from ..protocol.cards import CardSpec, Implementation
from ..runtime import binding, loader
from .calls import Function


@contextlib.contextmanager
def _apart(*files: str) -> Iterator[None]:
    """Many cards have helpers of the same names, such as `_formula`."""
    path, finders = list(sys.path), list(sys.meta_path)
    folders = [Path(each).parent for each in files if each]
    names = {each.stem for folder in folders for each in folder.glob("_*.py")} - {"__init__", "__main__"} | {"op"}
    hidden = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    try:
        yield
    finally:
        sys.path[:], sys.meta_path[:] = path, finders
        for name in names:
            sys.modules.pop(name, None)
        sys.modules.update(hidden)


def op_of(card: CardSpec) -> ModuleType:
    with _apart(card.op_file):
        return loader.load_op(card)


def kernel_of(implementation: Implementation, card: CardSpec) -> Function:
    op_of(card)
    with _apart(card.op_file, card.with_options(implementation).file):
        return loader.load_implementation(card.with_options(implementation), card)


def function_of(implementation: Implementation) -> Function:
    """A function that takes a site's own arguments."""
    file, name = implementation.file, implementation.module
    module = importlib.import_module(name) if name else loader.load_module(file)
    function: Function | None = binding.member(module, implementation.function)
    if not callable(function):
        raise AttributeError(f"{name or Path(file).name} has no function `{implementation.function}`")
    return function
