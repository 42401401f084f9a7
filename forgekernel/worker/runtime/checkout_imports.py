"""Redirect imports from the working tree to a copy of another commit, as if that commit were checked out."""

import importlib.machinery
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from .sources import Sources, first_spec, is_installed

_FORGES_OWN = ("forge_worker", "forge_loaded_", "__main__")


class CheckoutImports:
    """An editable install would otherwise give the old kernel today's helpers, and both sides would be the same."""

    def __init__(self, working_tree: Path, checkout: Path) -> None:
        self._working_tree, self.checkout = working_tree, checkout

    def _moved(self, place: str) -> str | None:
        path = Path(place).resolve()
        if not path.is_relative_to(self._working_tree) or path.is_relative_to(self.checkout) or is_installed(path):
            return None
        return str(self.checkout / path.relative_to(self._working_tree))

    def enter(self) -> None:
        sys.path[:] = [self._moved(entry) or entry for entry in sys.path]
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if (
                isinstance(file, str)
                and Path(file).is_absolute()
                and self._moved(file)
                and not name.startswith(_FORGES_OWN)
            ):
                del sys.modules[name]
        if (here := self._moved(".")) and Path(here).is_dir():
            os.chdir(here)
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        finders = (finder for finder in sys.meta_path if not isinstance(finder, CheckoutImports | Sources))
        spec = first_spec(finders, name, path, target)
        if not (spec and spec.origin and spec.has_location and (moved := self._moved(spec.origin))):
            return spec
        if name.startswith(_FORGES_OWN):
            return spec
        folder = Path(moved).parents[1 if spec.submodule_search_locations else 0]
        if older := importlib.machinery.PathFinder.find_spec(name, [str(folder)]):
            return older
        raise ModuleNotFoundError(f"{name} is in the working tree, but not in that commit", name=name)
