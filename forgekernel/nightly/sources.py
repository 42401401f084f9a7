"""Digest the code that a night's verdicts rest on, so that a night is resumed only while none of it has changed."""

import ast
import contextlib
import hashlib
import importlib.machinery
import importlib.util
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from forgekernel.errors import UsageError
from forgekernel.submit.listing import working_tree
from forgekernel.worker.runtime.sources import is_installed
from forgekernel.workspace import Workspace

_SUFFIXES = {".py", ".cu", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp", ".inl", ".ptx", ".cubin", ".so"}
# A folder with one of these is a Python environment.
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}


def digest_of_sources(workspace: Workspace, files: Iterable[Path]) -> str:
    """Cover the workspace's sources, those beside `files`, and all that the import statements of `files` reach.

    The first two catch a module that is imported by a computed name or path, and C++ that a kernel builds.
    """
    files = list(files)
    beside = [each for folder in {file.parent for file in files} for each in folder.glob("[!.]*")]
    found = {*_of_the_workspace(workspace), *filter(_is_source, beside), *_imported(files, import_path_of(workspace))}
    return _digest(found, workspace)


def digest_of_imports(workspace: Workspace, files: Iterable[Path]) -> str:
    """Cover `files` and what they import. It is the same in every copy of the workspace."""
    files = list(files)
    return _digest({*files, *_imported(files, import_path_of(workspace))}, workspace)


def _digest(files: Iterable[Path], workspace: Workspace) -> str:
    digest = hashlib.sha256()
    for path in sorted(files):
        name = path.relative_to(workspace.root) if path.is_relative_to(workspace.root) else path
        with contextlib.suppress(OSError):
            digest.update(os.fsencode(name) + b"\0" + _state(path))
    return digest.hexdigest()


def _state(path: Path) -> bytes:
    """An installed package is not read. Installing it again gives its first file another time."""
    if is_installed(path):
        return str(path.stat().st_mtime_ns).encode()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _is_source(path: Path) -> bool:
    return path.suffix in _SUFFIXES and not is_installed(path) and os.path.isfile(path)  # noqa: PTH113  (never raises)


def _of_the_workspace(workspace: Workspace) -> list[Path]:
    """git skips ignored folders, which may hold a data set of millions of files."""
    try:
        paths = list(working_tree(workspace))
    except UsageError:
        return list(_sources_under(workspace.root, is_workspace=True))
    environments = {path.parent for path in paths if path.name == "pyvenv.cfg"}
    environments |= {path.parent.parent for path in paths if path.parent.name == "conda-meta"}
    environments.discard(workspace.root)
    return [path for path in paths if _is_source(path) and environments.isdisjoint(path.parents)]


def _sources_under(top: Path, *, is_workspace: bool = False) -> Iterator[Path]:
    for folder, folders, names in os.walk(top):
        if _ENVIRONMENT_MARKS & {*folders, *names} and not (is_workspace and Path(folder) == top):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from filter(_is_source, (Path(folder, name) for name in names))


def import_path_of(workspace: Workspace) -> list[str]:
    """The folders that a job may import from, beyond this interpreter's own."""
    tables = [each.env for each in workspace.config().backends.values() if isinstance(each.env, dict)]
    entries = [entry for table in [os.environ, *tables] for entry in table.get("PYTHONPATH", "").split(os.pathsep)]
    return list(dict.fromkeys(str(workspace.root / entry) for entry in ("", *entries)))


def _imported(files: Sequence[Path], import_path: Sequence[str]) -> set[Path]:
    """A package counts as a whole, and a name counts in every place that has it."""
    folders = list(dict.fromkeys([*(str(file.parent) for file in files), *import_path]))
    found, followed, unread = set[Path](), set[str](), list(files)
    while unread:
        if (file := unread.pop()) in found:
            continue
        found.add(file)
        if file.suffix == ".py" and not is_installed(file):
            names = {parts[0] for level, parts in imports_of(file) if not level} - followed
            followed |= names
            unread += [each for name in names for each in _files_of(name, folders)]
    return found


def imports_of(file: Path) -> Iterator[tuple[int, list[str]]]:
    """The number of leading dots and the dotted name. A name after `from a import` may be a module too."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return  # Its job reports that.
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((0, each.name.split(".")) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, [*filter(None, (node.module or "").split(".")), each.name]) for each in node.names)


def _files_of(name: str, folders: Sequence[str]) -> Iterator[Path]:
    """Finding a top-level name imports nothing."""
    specs = [importlib.machinery.PathFinder.find_spec(name, [folder]) for folder in folders]
    with contextlib.suppress(ImportError, ValueError):
        specs.append(importlib.util.find_spec(name))
    for spec in filter(None, specs):
        if spec.origin and spec.has_location:
            yield Path(spec.origin)
        for folder in map(Path, spec.submodule_search_locations or ()):
            if not is_installed(folder):
                yield from _sources_under(folder)
