"""Read the workspace's history. Nothing here starts a job."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from forgekernel.errors import UsageError
from forgekernel.history import nights, store
from forgekernel.history.analysis import analyse
from forgekernel.history.records import Point, Trends
from forgekernel.util import config_files
from forgekernel.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd


def load_trends(op: str | None = None, *, workloads: Sequence[str] = (), workspace: Path | str | None = None) -> Trends:
    """Return the series of one operator or of all, with their changes and current findings."""
    return read_trends(Workspace.find(workspace), op, workloads, lambda point: None)


def read_trends(home: Workspace, op: str | None, workloads: Sequence[str], on_point: Callable[[Point], None]) -> Trends:
    """`on_point` gets each point as it is read, and may shrink it as `Outline` does."""
    stored = load(home, op, workloads, on_point)
    records = nights.of_operators(nights.read(home.history_folder()), [op] if op else [])
    return _without_retired(replace(analyse(stored.points, stored.acceptances), nights=records), home)


def _without_retired(trends: Trends, workspace: Workspace) -> Trends:
    """Drop the red findings of kernels that the nightly no longer lists, which could otherwise never clear."""
    gates = workspace.config().nightly.gates
    listed = {(each.op, os.path.realpath(workspace.root / each.name.removesuffix(":run"))) for each in gates}
    lasts = {each.key: each.points[-1] for each in trends.series if each.key.source == "nightly"}
    newest = max(lasts.values(), key=lambda each: each.created, default=None)
    findings, notes = [], list(trends.notes)
    for each in trends.findings:
        key = each.key
        earlier = key and newest and each.red and not key.is_reference and lasts[key].run != newest.run
        if gates and key and earlier and (key.op, os.path.realpath(workspace.root / key.candidate)) not in listed:
            notes.append(f"{key.op} {key.candidate} was red on {lasts[key].created[:10]}, and is no longer listed.")
        else:
            findings.append(each)
    return replace(trends, findings=findings, notes=list(dict.fromkeys(notes)))


def load_history(
    op: str | None = None, *, workloads: Sequence[str] = (), workspace: Path | str | None = None
) -> "pd.DataFrame":
    """One row for each workload and regime of every baseline, gate and nightly job."""
    from forgekernel.history.frame import frame_of

    return frame_of(load_trends(op, workloads=workloads, workspace=workspace).series)


def load(
    workspace: Workspace, op: str | None, workloads: Sequence[str], on_point: Callable[[Point], None]
) -> store.Stored:
    """An operator that is gone from the workspace keeps its history."""
    folder = workspace.history_folder()
    ops = store.folders_in(folder)
    if op is not None and not (op in ops and store.files_of(folder, op)):
        workspace.operator(op)
    stored = store.read(
        folder, [each for each in ops if op in (None, each)], workspace.config().history_limit_gb, on_point
    )
    if workloads and stored.points:
        known = sorted({each.key.workload for each in stored.points})
        for name in config_files.listed(workloads):
            if name not in known:
                raise UsageError(f"History has no workload {name!r}. {config_files.suggestion(name, known)}")
        stored.points = [each for each in stored.points if each.key.workload in workloads]
    return stored
