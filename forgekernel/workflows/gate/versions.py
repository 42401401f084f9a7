"""A kernel as its own target: at another commit, or in another interpreter."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from forgekernel.cards import Implementation
from forgekernel.commits import Commit, Repository
from forgekernel.errors import UsageError
from forgekernel.workflows.common.context import Context
from forgekernel.workflows.gate.engine import Trial
from forgekernel.workflows.gate.plan import Rival

_FINDS_TORCH = "import importlib.util; assert importlib.util.find_spec('torch')"


@contextlib.contextmanager
def at_commit(context: Context, current: Implementation, commit: Commit, side: str) -> Iterator[dict[str, Any]]:
    """The implementation as the worker takes it. `depth` leads from either file to the top of its tree."""
    repository = Repository(Path(current.file))
    with repository.checked_out(commit, context.workspace, side) as file:
        depth = len(repository.relative.parts) - 1
        yield {"file": str(file), "function": current.function, "current_file": current.file, "depth": depth}


@contextlib.contextmanager
def itself(context: Context, current: Implementation, revision: str | None, python: str | None) -> Iterator[Rival]:
    other = {} if python is None else {"python": checked_python(context, python)}
    where = "" if python is None else f" in {python}"
    if revision is None:
        yield Rival(f"itself{where}", {"file": current.file, "function": current.function} | other)
        return
    commit = Repository(Path(current.file)).commit(revision)
    with at_commit(context, current, commit, "target") as older:
        yield Rival(f"{commit.short}{where}", older | other)


def require_live(*, frozen: bool) -> None:
    if frozen:
        raise UsageError("--frozen compares with the archive, so it cannot go with --against. Give one.")


def checked_python(context: Context, python: str) -> str:
    """On another host the path is that host's. A link is not followed, because it is what makes a venv's Python."""
    config = context.workspace.config().backends.get(context.backend.name)
    if config and config.kind != "local":
        return python
    if not (found := shutil.which(os.path.expanduser(python))):  # noqa: PTH111  (it never raises)
        raise UsageError(f"--against-python {python!r} is no program. Name an environment's bin/python.")
    added = config.env if config and isinstance(config.env, dict) else {}
    try:
        asked = subprocess.run([found, "-c", _FINDS_TORCH], env=os.environ | added, input=b"", capture_output=True)
    except OSError as error:
        raise UsageError(f"Cannot start --against-python {python}: {error.strerror}.") from None
    if asked.returncode:
        raise UsageError(f"--against-python {python} is no Python with torch. Install torch 2.11 or later there.")
    return str(Path(found).absolute())


def notes(trial: Trial, *, other_python: bool) -> list[str]:
    ((name, theirs),) = ((name, side) for name, side in trial.sides.items() if name != "candidate")
    ours = trial.sides["candidate"]
    if other_python:
        return [
            f"{who} ran on {', '.join(f'{key} {value}' for key, value in side['versions'].items() if value)}."
            for who, side in (("The candidate", ours), ("Its target", theirs))
        ]
    if ours["source_hash"] == theirs["source_hash"]:
        return [f"The Python files that it imports from its repository are the same as in {name}."]
    return []
