"""Add to history on the user's request: accept a slowdown, or merge another machine's records."""

import contextlib
import datetime
from collections.abc import Sequence
from pathlib import Path

import msgspec

from forgekernel.cards import find_implementation
from forgekernel.errors import UsageError
from forgekernel.history import store
from forgekernel.history.records import Acceptance
from forgekernel.util import config_files
from forgekernel.workflows.common.recording import label_of
from forgekernel.workspace import Workspace


class Merged(msgspec.Struct, frozen=True):
    folder: str
    added: int
    known: int


def accept_slowdown(
    op: str,
    candidate: Path | str | None = None,
    *,
    reason: str,
    workloads: Sequence[str] = (),
    workspace: Path | str | None = None,
) -> list[Acceptance]:
    """Accept the latest night's speed as the new normal in each series in which the kernel is slower."""
    from forgekernel.workflows.history.load import load_trends

    if not reason.strip():
        raise UsageError("The reason is empty. Say why the slowdown is intended: history keeps it.")
    home = Workspace.find(workspace)
    trends = load_trends(op, workloads=workloads, workspace=home.root)
    sizes = {each.key: each.size for each in trends.findings if each.key and each.problem == "slower"}
    names = sorted({key.candidate for key in sizes})
    if not names:
        raise UsageError(
            f"No kernel of {op} was slower on its latest night, so there is nothing to accept. "
            "A wrong kernel must be fixed, and one that fails its gate needs another `min_speedup`."
        )
    if candidate is None and len(names) > 1:
        raise UsageError(f"Several kernels of {op} are slower. Name one: {', '.join(names)}.")
    name = names[0] if candidate is None else str(candidate)
    with contextlib.suppress(UsageError):
        name = name if name in names else label_of(find_implementation(name, Path.cwd()), home.root)
    if name not in names:
        raise UsageError(f"{name} was not slower on its latest night. {config_files.suggestion(name, names)}")
    created, commit = datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds"), home.commit()
    accepted = [
        Acceptance(
            id=store.identity(created, each.key),
            created=created,
            key=each.key,
            run=each.points[-1].run,
            reason=reason.strip(),
            size=sizes[each.key],
            commit=commit,
        )
        for each in trends.series
        if each.key in sizes and each.key.candidate == name
    ]
    store.write(home.history_folder(), accepted)
    return accepted


def merge_history(other: Path | str, *, ops: Sequence[str] = (), workspace: Path | str | None = None) -> Merged:
    """`other` is a history folder, or a workspace that has one. All of it is read before anything is written."""
    source, folder = Path(other), Workspace.find(workspace).history_folder()
    if source.is_dir() and not store.operators_in(source):
        source = Workspace(source).history_folder()
    if not (found := store.operators_in(source)):
        raise UsageError(f"{other} holds no history. Name a folder of <op>/*.jsonl files, or a workspace with one.")
    for op in ops:
        if op not in found:
            raise UsageError(f"{source} has no history of {op!r}. {config_files.suggestion(op, found)}")
    theirs, ours = (store.read(each, ops or found) for each in (source, folder))
    known = {each.id for each in ours.records}
    new = [each for each in theirs.records if each.id not in known]
    store.write(folder, new)
    return Merged(str(folder), len(new), len(theirs.records) - len(new))
