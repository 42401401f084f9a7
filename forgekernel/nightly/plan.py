"""What a night is to run: forge.toml's list, or without one every card's references."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from forgekernel.archive.records import Script
from forgekernel.cards import Card, GateTable, Implementation, find_implementation
from forgekernel.cards.locations import files_of
from forgekernel.errors import UsageError
from forgekernel.history.store import identity
from forgekernel.nightly.records import GateRun
from forgekernel.nightly.sources import digest_of_sources
from forgekernel.training.replacements import Replacements
from forgekernel.util import config_files
from forgekernel.util.folders import list_folder
from forgekernel.worker.protocol.cards import Side
from forgekernel.workspace import NightlyGate, Workspace

# A step is timed for a fixed length, because stopping once its threshold is settled would leave history too coarse.
_STEP_S = 60.0


@dataclass(frozen=True)
class TrainingStep:
    command: list[str]
    replacements: Replacements
    seconds: float


@dataclass(frozen=True)
class Entry:
    # As it stands before any job. One that cannot run has the status `error` already.
    run: GateRun
    implementation: Implementation | None = None
    # The list names its backend.
    pinned: bool = False
    # The fault is in forge.toml.
    mistaken: bool = False
    # Changes with the card and with the entry's options.
    digest: str = ""
    # The Python files that its jobs load.
    files: Sequence[Path] = ()
    # A card's waivers cover only the default scenarios, so its references get no more than those.
    thorough: bool = False
    waive: Sequence[str] = ()
    # In place of an implementation, a bench script and the shape of its baseline.
    script: Script | None = None
    shape: str | None = None
    # In place of the baseline's targets, the kernel at another commit.
    target: Side | None = None
    # In place of an implementation.
    step: TrainingStep | None = None

    @property
    def is_command(self) -> bool:
        return bool(self.script or self.step)


def entries_of(workspace: Workspace, backend: str, ops: Sequence[str]) -> list[Entry]:
    """Of `ops`, or of all if there are none."""
    config = workspace.config()
    backends = list(dict.fromkeys(["local", *config.backends]))
    _require_backend(backend, backends)
    operators = workspace.operators(ops)
    if gates := config.nightly.gates:
        entries = [_listed(workspace, each, backend, backends) for each in gates if each.op in ops or not ops]
    else:
        list_folder(workspace.root / "operators", "*")  # or the bundled cards alone would make a green night
        entries = [entry for each in operators for entry in _references(workspace, each.name, backend)]
    if not entries:
        raise UsageError(f"There is nothing to run for {', '.join(ops)}. Add a [[nightly.gates]] table to forge.toml.")
    return entries


def _require_backend(name: str, known: Sequence[str]) -> None:
    if name not in known:
        raise UsageError(f"forge.toml has no backend {name!r}. {config_files.suggestion(name, known)}")


def _listed(workspace: Workspace, gate: NightlyGate, backend: str, backends: Sequence[str]) -> Entry:
    run = GateRun(
        op=gate.op,
        candidate=gate.name,
        backend=gate.backend or backend,
        workloads=list(dict.fromkeys(gate.workloads)),
        regimes=sorted(set(gate.regimes)),
    )
    mistaken = True
    try:
        _require_backend(run.backend, backends)
        operator = workspace.operator(gate.op)
        if gate.step.strip():
            return _of_a_step(workspace, gate, run)
        if gate.cmd:
            mistaken = False
            return _of_a_script(gate, run, Card(operator).file.gate if operator.card_folder else GateTable())
        implementation = find_implementation(gate.candidate, workspace.root)
        mistaken = operator.card_folder is None
        card = Card(operator)
        mistaken = True
        card.matching_workloads(gate.workloads)
    except UsageError as error:
        place = "In [[nightly.gates]]: " if mistaken else ""
        return Entry(replace(run, status="error", reasons=[f"{place}{error}"]), mistaken=mistaken)
    digest = identity(card.fingerprint(), gate.thorough, gate.waive)
    return Entry(
        replace(run, min_speedup=_threshold(gate, card.file.gate)),
        implementation,
        gate.backend is not None,
        digest=digest,
        files=[*files_of(implementation), *card.python_files()],
        thorough=gate.thorough,
        waive=gate.waive,
    )


def _threshold(gate: NightlyGate, policy: GateTable) -> float | None:
    return policy.min_speedup if gate.min_speedup is None else gate.min_speedup or None


def _of_a_script(gate: NightlyGate, run: GateRun, policy: GateTable) -> Entry:
    return Entry(
        replace(run, min_speedup=_threshold(gate, policy), regimes=["burst"]),
        pinned=gate.backend is not None,
        digest=identity(gate),
        script=Script(gate.cmd, gate.select, gate.unit),
        shape=gate.shape,
    )


def _of_a_step(workspace: Workspace, gate: NightlyGate, run: GateRun) -> Entry:
    try:
        command = shlex.split(gate.step)
    except ValueError as error:
        raise UsageError(f"`step` cannot be split into words as a shell would: {error}.") from None
    replacements = Replacements.find(workspace, gate.swaps, gate.use, workspace.root)
    return Entry(
        replace(run, min_speedup=_threshold(gate, GateTable()), workloads=["step"], regimes=["burst"]),
        pinned=gate.backend is not None,
        digest=identity(gate),
        files=replacements.files,
        step=TrainingStep(command, replacements, gate.seconds or _STEP_S),
    )


def _references(workspace: Workspace, op: str, backend: str) -> list[Entry]:
    operator = workspace.operator(op)
    if operator.card_folder is None:
        return []
    try:
        card = Card(operator)
    except UsageError as error:
        run = GateRun(op=op, candidate="its references", backend=backend, status="error", reasons=[str(error)])
        return [Entry(run)]
    entries, digest = [], identity(card.fingerprint())
    for name, each in card.references.items():
        run = GateRun(op=op, candidate=name, backend=backend, is_reference=True)
        if each.table.approximate:
            run = replace(run, status="skipped", reasons=["It is approximate, so it is not held to the oracle."])
        elif each.table.optional:
            run = replace(run, status="skipped", reasons=["It is optional, so only the baseline measures it."])
        entries.append(Entry(run, each.implementation, digest=digest, files=card.python_files()))
    return entries


def digest_of(workspace: Workspace, entries: Sequence[Entry], commit: str | None) -> str:
    """Changes with anything on this machine that a verdict of the night rests on."""
    sources = digest_of_sources(workspace, {file for each in entries for file in each.files})
    listed = [(each.run, each.pinned, each.digest) for each in entries]
    return identity(commit, listed, workspace.config().backends, sources)
