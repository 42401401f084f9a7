"""Narrow the nightly's list to the kernels that differ from a commit, and make that commit their target."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from forgekernel.cards import GateTable
from forgekernel.commits import Repository
from forgekernel.errors import UsageError
from forgekernel.nightly.changes import is_affected
from forgekernel.nightly.plan import Entry
from forgekernel.nightly.sources import import_path_of
from forgekernel.workflows.gate.versions import at_commit
from forgekernel.workspace import Workspace


def changed_entries(
    workspace: Workspace, entries: Sequence[Entry], revision: str, checkouts: contextlib.ExitStack | None
) -> tuple[list[Entry], list[str]]:
    """The entries to gate, and notes on the others. A dry run has no `checkouts`, in which the targets' files last."""
    if not workspace.config().nightly.gates:
        raise UsageError("--changed-since needs a list of kernels. Add [[nightly.gates]] tables to forge.toml.")
    kept, unchanged, untracked, new = [], [], [], []
    import_path = import_path_of(workspace)
    # By the root of each repository that has a listed kernel.
    changed: dict[Path, set[Path]] = {}
    for entry in entries:
        run, implementation = entry.run, entry.implementation
        if run.status == "error":
            kept.append(entry)
        elif not (implementation and implementation.file):
            untracked.append(f"{run.op} {run.candidate}")
        else:
            repository = Repository(Path(implementation.file))
            commit = repository.commit(revision)
            if repository.root not in changed:
                changed[repository.root] = repository.changed_since(commit)
            if not repository.has_file(commit):
                kept.append(entry)
                new.append(f"{run.op} {run.candidate}")
            elif is_affected(Path(implementation.file), changed[repository.root], repository.root, import_path):
                # The entry's threshold is meant for a comparison with the libraries.
                run = replace(run, min_speedup=GateTable().min_speedup)
                older = at_commit(workspace, implementation, commit, "target", copy=f"target{len(kept)}")
                target = checkouts.enter_context(older) if checkouts else None
                kept.append(dataclasses.replace(entry, run=run, target=target))
            else:
                unchanged.append(f"{run.op} {run.candidate}")
    remarks = (
        (new, f"Not in {revision}, and so gated against the baseline"),
        (unchanged, f"Unchanged since {revision}, and not gated"),
        (untracked, "Not gated, because forge cannot tell the sources of a command or an installed module"),
    )
    return kept, [f"{remark}: {', '.join(names)}." for names, remark in remarks if names]
