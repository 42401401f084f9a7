"""Profile a training step by site, and write the shapes of the sites that match a card as workloads."""

import collections
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import tomli_w

from forgekernel.cards import Card, Workload
from forgekernel.errors import UsageError
from forgekernel.training.records import BUSY_SHARE, Capture, CapturedSite, LibrarySaving, SiteWorkload
from forgekernel.util.atomic_write import write_file
from forgekernel.worker.hardware.peaks import Peak, peak_of
from forgekernel.worker.protocol.machine import Machine
from forgekernel.worker.protocol.training import IDLE, CaptureRequest, Part
from forgekernel.workflows.common.context import Host, Options
from forgekernel.workflows.training.common import command_fields, hardware_of, machine_of, site_card
from forgekernel.workspace import Workspace

# Where the host is the limit, its time counts this many times as much as the GPU's.
_HOST_WEIGHT = 10


def capture(command: Sequence[str], *, sites: Sequence[str] = (), options: Options | None = None) -> Capture:
    """`sites` names further functions by import path."""
    host = Host(options)
    every = (Card(each) for each in host.workspace.operators(()) if each.card_folder)
    # Of two cards that both match, the first is taken, and the workspace's own come first.
    cards = {
        each.op: each
        for each in sorted(every, key=lambda each: not each.own_folder.is_relative_to(host.workspace.root))
        if each.file.sites
    }
    machine = machine_of(host, cards.values())
    offered = [site_card(each, _installed(each, machine)) for each in cards.values()]
    found = host.ask(CaptureRequest(**command_fields(host, machine, command), cards=offered, sites=list(sites)))
    hardware, rows = hardware_of(machine, found.trains_on), collections.defaultdict(list)
    for part in found.parts:
        rows[part.name, part.op].append(part)
    peak = peak_of(hardware) if found.trains_on == "cuda" else None
    idle = sum(each.ms for each in found.parts if each.name == IDLE) / found.step_ms
    host_bound, made = 1 - idle < BUSY_SHARE, []
    for (_, op), parts in rows.items():
        absent = _absent(cards[op], machine, found.trains_on) if op else []
        made.append(_site(parts, found.step_ms, peak, savings_of(parts, host_bound=host_bound) + absent))
    overlays, notes = _write_overlays(host.workspace, cards, found.parts)
    if host_bound:
        notes.append(f"The GPU is idle for {idle:.0%} of the step, so libraries that add host time rank low.")
    for part in (each for each in reversed(found.parts) if each.sample):
        assert part.op and part.workload
        host.workspace.state_folder()
        write_file(host.workspace.sample_file(part.op, _name_of(part.workload)), part.sample)
    return Capture(
        command=list(command),
        hardware=hardware,
        device=found.trains_on,
        ranks=found.ranks,
        step_ms=found.step_ms,
        sites=sorted(made, key=lambda each: -each.ms),
        overlays=overlays,
        notes=found.notes + notes,
    )


def _installed(card: Card, machine: Machine) -> list[str]:
    tables = {name: each.table for name, each in card.references.items() if not each.table.approximate}
    return [name for name, each in tables.items() if not each.package or machine.packages[each.package]]


def _absent(card: Card, machine: Machine, device: str) -> list[LibrarySaving]:
    tables = {name: each.table for name, each in card.references.items() if each.table.device in (None, device)}
    return [
        LibrarySaving(name, None, f"{each.package} is not installed. {each.remedy or ''}".strip())
        for name, each in tables.items()
        if each.package and not machine.packages[each.package]
    ]


def savings_of(parts: Sequence[Part], *, host_bound: bool) -> list[LibrarySaving]:
    """A library counts only if it runs on all of the site's shapes."""
    savings = []
    for trials in zip(*(each.libraries for each in parts), strict=False):
        if reason := next((each.reason for each in trials if each.reason), None):
            savings.append(LibrarySaving(trials[0].name, None, reason))
        else:
            saved = sum(part.ms * (1 - (each.relative_time or 0)) for part, each in zip(parts, trials, strict=True))
            added = sum(part.calls * each.added_host_ms for part, each in zip(parts, trials, strict=True))
            net = saved - added * (_HOST_WEIGHT if host_bound else 1)
            savings.append(LibrarySaving(trials[0].name, saved, adds_host_ms=added, net_ms=net))
    return sorted(savings, key=lambda each: (each.saves_ms is None, -each.net_ms))


def _site(parts: Sequence[Part], step_ms: float, peak: Peak | None, libraries: list[LibrarySaving]) -> CapturedSite:
    workloads = [
        SiteWorkload(
            name=_name_of(each.workload) if each.workload else None,
            params=each.workload.params if each.workload else None,
            calls=each.calls,
            ms=each.ms,
            inputs=each.inputs,
            upstream=each.upstream,
        )
        for each in sorted(parts, key=lambda each: -each.ms)
        if each.calls
    ]
    least = (one.calls * max(one.flops / peak.tflops / 1e9, one.bytes_moved / peak.gbps / 1e6) for one in parts if peak)
    return CapturedSite(
        name=parts[0].name,
        ms=(ms := sum(each.ms for each in parts)),
        share=ms / step_ms,
        forward_ms=sum(each.forward_ms for each in parts),
        backward_ms=sum(each.backward_ms for each in parts),
        calls=sum(each.calls for each in parts),
        op=parts[0].op,
        workloads=workloads,
        libraries=libraries,
        roofline_ms=sum(least) or None,
        problem=next((each.problem for each in parts if each.problem), None),
        no_problem=next((each.no_problem for each in parts if each.no_problem), None),
    )


def _name_of(workload: Workload) -> str:
    facts = json.dumps([workload.device, workload.dtype, workload.params], sort_keys=True)
    return f"captured-{hashlib.sha256(facts.encode()).hexdigest()[:6]}"


def _write_overlays(workspace: Workspace, cards: dict[str, Card], parts: Sequence[Part]) -> tuple[list[str], list[str]]:
    """New tables go to the end of the file, so that its owner's text stays as it is. Return the files, and notes."""
    written, notes = dict[str, None](), []
    for op, workload in ((each.op, each.workload) for each in parts if each.op and each.workload):
        if (name := _name_of(workload)) in cards[op].workloads:
            continue
        file = workspace.root / "operators" / op / "card.toml"
        table = {"device": workload.device, "dtype": workload.dtype, "params": workload.params}
        before = file.read_bytes() if file.is_file() else None
        text = tomli_w.dumps({"workloads": {name: table}}).encode()
        try:
            write_file(file, before + b"\n" + text if before else text)
            cards[op] = Card(workspace.operator(op))
            written[str(file)] = None
        except UsageError as error:
            _restore(file, before)
            notes.append(f"A workload of {op} was not written. {error}")
    return list(written), notes


def _restore(file: Path, content: bytes | None) -> None:
    if content is None:
        file.unlink(missing_ok=True)
    elif file.read_bytes() != content:
        write_file(file, content)
