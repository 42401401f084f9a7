"""Describe the machine, the command and the cards to a job that runs a training command."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypedDict

from forgekernel.cards import Card, DeviceName
from forgekernel.errors import UsageError
from forgekernel.worker.protocol.machine import Machine
from forgekernel.worker.protocol.requests import ProbeRequest
from forgekernel.worker.protocol.training import Library, SiteCard
from forgekernel.workflows.common.context import Host

_PROBE_TIMEOUT_S = 60.0


class CommandFields(TypedDict):
    command: list[str]
    folder: str
    device: DeviceName
    gpu_uuid: str | None
    cache_file: str | None


def machine_of(host: Host, cards: Iterable[Card]) -> Machine:
    packages = sorted({each.table.package for card in cards for each in card.references.values() if each.table.package})
    return host.backend.known_machine(packages) or host.ask(ProbeRequest(packages=packages), _PROBE_TIMEOUT_S)


def hardware_of(machine: Machine, device: str) -> str:
    return machine.gpu if machine.gpu and device == "cuda" else f"CPU: {machine.cpu}"


def command_fields(host: Host, machine: Machine, command: Sequence[str]) -> CommandFields:
    if isinstance(command, str) or not command:
        raise UsageError("Give the training command as its words, as in `forge capture -- python train.py`.")
    cache = host.workspace.cache_file(host.backend.name) if machine.has_gpu else None
    return CommandFields(
        command=list(command),
        folder=os.path.relpath(Path(host.options.workspace or Path.cwd()).resolve(), host.workspace.root),
        device="cuda" if machine.has_gpu else "cpu",
        gpu_uuid=machine.gpu_uuid if machine.has_gpu else None,
        cache_file=str(cache) if cache else None,
    )


def site_card(card: Card, libraries: Iterable[str] = ()) -> SiteCard:
    references = {name: card.references[name] for name in libraries}
    return SiteCard(
        op=card.op,
        card=card.for_worker(),
        forms=card.file.sites,
        parameters=list(card.parameters()),
        defaults=card.file.defaults,
        ranges=card.scenario_settings(thorough=False).ranges,
        libraries={name: Library(each.implementation, each.table.device) for name, each in references.items()},
    )
