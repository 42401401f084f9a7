"""Install forge's hooks as soon as this process has imported torch. Python runs this file as it starts."""

import contextlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

_HERE = Path(__file__).resolve().parent


def _install() -> None:
    spec = importlib.util.spec_from_file_location("forge_worker", _HERE.parent.parent / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    importlib.import_module(f"{spec.name}.training.main").install()


class _AfterTorch:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        others = (each.find_spec(name, None) for each in sys.meta_path if each is not self)
        spec = next(filter(None, others), None) if name == "torch" else None
        if spec and spec.loader:
            # The coordinator stops a process that loads torch without this mark. The names are protocol/training.py's.
            Path(os.environ["FORGE_TRAINING_JOB"], f"hooked-{os.getpid()}").touch()
            run = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                run(module)
                sys.meta_path.remove(self)
                _install()

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _AfterTorch())
# This file hides the environment's own of the same name, which must run too.
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != _HERE]
_this = sys.modules.pop(__name__)
with contextlib.suppress(ModuleNotFoundError):
    importlib.import_module(__name__)
sys.modules.setdefault(__name__, _this)
