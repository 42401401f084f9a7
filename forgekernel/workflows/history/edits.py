"""Add to history on the user's request: accept a slowdown or a lost target, or merge another machine's records."""

import contextlib
import datetime
from collections.abc import Sequence
from pathlib import Path

import msgspec

from forgekernel.cards import find_implementation
from forgekernel.errors import UsageError
from forgekernel.history import nights, store
from forgekernel.history.outline import Outline
from forgekernel.history.records import Acceptance, SeriesKey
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
    """Accept the latest night's speed as the new normal in each series in which the kernel is slower.

    If `candidate` is the name of a reference that the nightly has lost as a target, accept that loss.
    """
    from forgekernel.workflows.history.load import read_trends

    if not reason.strip():
        raise UsageError("The reason is empty. Say why the slowdown is intended: history keeps it.")
    home = Workspace.find(workspace)
    trends, lost = read_trends(home, op, (), Outline()), _lost_targets(home, op)
    known = {each.key.workload for each in trends.series} | {key.workload for key in lost}
    for workload in config_files.listed(workloads) if known else ():
        if workload not in known:
            raise UsageError(
                f"History has no workload {workload!r}. {config_files.suggestion(workload, sorted(known))}"
            )
    sizes = {each.key: each.size for each in trends.findings if each.key and each.problem == "slower"}
    runs = {each.key: each.points[-1].run for each in trends.series if each.key in sizes} | lost
    runs = {key: run for key, run in runs.items() if key.workload in workloads or not workloads}
    name = _chosen(op, candidate, sorted({key.candidate for key in runs}), home)
    created, commit = datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds"), home.commit()
    accepted = [
        Acceptance(
            id=store.identity(created, key),
            created=created,
            key=key,
            run=run,
            reason=reason.strip(),
            size=sizes.get(key),
            commit=commit,
            lost_target=name if key in lost else None,
        )
        for key, run in runs.items()
        if key.candidate == name
    ]
    store.write(home.history_folder(), accepted)
    return accepted


def _lost_targets(home: Workspace, op: str) -> dict[SeriesKey, str]:
    """The night of each loss that is not yet accepted. Its key names the reference, and belongs to no series."""
    folder, found = home.history_folder(), {}
    acceptances = store.read(folder, [op], home.config().history_limit_gb, Outline()).acceptances
    for night in nights.latest(nights.of_operators(nights.read(folder), [op])):
        for lost in (each for gate in night.gates for each in gate.lost_targets if not each.is_accepted(acceptances)):
            key = SeriesKey(
                op=op,
                source="nightly",
                candidate=lost.reference,
                workload=lost.workload,
                hardware=lost.hardware,
                regime="",
                window="",
            )
            found[key] = night.run
    return found


def _chosen(op: str, candidate: Path | str | None, names: Sequence[str], home: Workspace) -> str:
    if not names:
        raise UsageError(
            f"No kernel of {op} was slower on its latest night, and no target was lost, so there is nothing to accept. "
            "A wrong kernel must be fixed, and one that fails its gate needs another `min_speedup`."
        )
    if candidate is None and len(names) > 1:
        raise UsageError(f"Several kernels of {op} are slower, or targets lost. Name one: {', '.join(names)}.")
    name = names[0] if candidate is None else str(candidate)
    with contextlib.suppress(UsageError):
        name = name if name in names else label_of(find_implementation(name, Path.cwd()), home.root)
    if name not in names:
        raise UsageError(f"{name} was not slower on its latest night. {config_files.suggestion(name, names)}")
    return name


def merge_history(other: Path | str, *, ops: Sequence[str] = (), workspace: Path | str | None = None) -> Merged:
    """`other` is a history folder, or a workspace that has one. All of it is read before anything is written."""
    home = Workspace.find(workspace)
    source, folder = Path(other), home.history_folder()
    if source.is_dir() and not (store.operators_in(source) or nights.read(source)):
        source = Workspace(source).history_folder()
    their_nights = nights.read(source)
    found = sorted({*store.operators_in(source), *(gate.op for night in their_nights for gate in night.gates)})
    if not (found or their_nights):
        raise UsageError(f"{other} holds no history. Name a folder of <op>/*.jsonl files, or a workspace with one.")
    for op in ops:
        if op not in found:
            raise UsageError(f"{source} has no history of {op!r}. {config_files.suggestion(op, found)}")
    limit_gb = home.config().history_limit_gb
    theirs, ours = (store.read(each, ops or found, limit_gb) for each in (source, folder))
    known = {each.id for each in ours.records}
    new = [each for each in theirs.records if each.id not in known]
    # A night is copied whole, with the gates of any other operator.
    wanted = {each.run for each in nights.of_operators(their_nights, ops)}
    written = {each.run: each.created for each in nights.read(folder)}
    new_nights = [each for each in their_nights if each.run in wanted and each.created > written.get(each.run, "")]
    store.write(folder, new)
    for night in new_nights:
        nights.write(folder, night)
    added = len(new) + len(new_nights)
    return Merged(str(folder), added, len(theirs.records) + len(wanted) - added)
