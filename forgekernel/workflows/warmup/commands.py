"""Compile and autotune the references into one file, and load such a file."""

import re
import secrets
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from forgekernel.errors import NoMeasurementError, RefusedError, UsageError
from forgekernel.worker.caches.archive import MANIFEST
from forgekernel.worker.caches.tasks import PACKED
from forgekernel.workflows.common.context import Options
from forgekernel.workflows.common.host import Host
from forgekernel.workflows.warmup import plan as warmup_plan
from forgekernel.workflows.warmup.records import CacheContents, CacheLabel, Group, LoadedCache, Warmup
from forgekernel.workspace import expanded


def warm_up(
    ops: Sequence[str] = (),
    *,
    out: Path | str,
    arch: str | None = None,
    workloads: Sequence[str] = (),
    references: Sequence[str] = (),
    verify: bool = True,
    dry_run: bool = False,
    options: Options | None = None,
) -> Warmup:
    """Run the references of `ops`, by default of every card, from empty caches, and pack what they compile.

    With `verify` the file is then loaded into another folder, and the work that is still done there is counted.
    """
    start, host, file = time.monotonic(), Host(options), expanded(out).absolute()
    _require_replaceable(file)
    arch = _capability(arch) if arch is not None else None
    cards = warmup_plan.cards(host.workspace, ops, workloads, references)
    machine = host.ask({"task": "cache_machine", "packages": warmup_plan.packages(cards)})
    plan = warmup_plan.plan(cards, workloads, references, machine, every_card=not ops)
    _require_arch(arch, machine, plan.device)
    common: dict[str, Any] = {"file": str(file), "device": plan.device, "unavailable": plan.unavailable}
    if dry_run:
        return Warmup(dry_run=True, complete=False, groups=plan.groups, **common)

    request = {"task": "warmup", "groups": plan.orders, "packages": plan.packages, "arch": arch, "verify": verify}
    request |= {"device": plan.device, "gpu_uuid": machine["gpu_uuid"] if plan.device == "cuda" else None}
    partial = file.with_name(f".forge-{secrets.token_hex(4)}.part")
    try:
        partial.touch()
        result = host.ask(request, collect={PACKED: partial})
        groups = [_group(planned, outcome) for planned, outcome in zip(plan.groups, result["groups"], strict=True)]
        if "made_on" not in result:
            reasons = (f"{each.op} {each.reference}: {each.failures[0].reason}" for each in groups)
            raise NoMeasurementError("\n".join([f"No reference ran, so {file} was not written.", *reasons]))
        partial.replace(file)
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}. Give --out another place.") from None
    finally:
        if partial.exists():
            partial.unlink()
    return Warmup(
        complete=not any(group.failures for group in groups),
        groups=groups,
        made_on=msgspec.convert(result["made_on"], CacheLabel),
        contents=msgspec.convert(result["contents"], CacheContents),
        size_bytes=file.stat().st_size,
        time_s=time.monotonic() - start,
        **common,
    )


def load_cache(
    file: Path | str, *, into: Path | str | None = None, dry_run: bool = False, options: Options | None = None
) -> LoadedCache:
    """Check the file and unpack it on the backend's host: under `into`, or else where Triton and torch look."""
    host, path = Host(options), expanded(file).absolute()
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Make one with `forge warmup --out FILE`.")
    config = host.workspace.config().backends.get(host.options.backend)
    if into is not None and (config is None or config.kind == "local"):
        into = expanded(into).absolute()
    folder = None if into is None else str(into)
    result = host.ask({"task": "cache_load", "file": str(path), "into": folder, "write": not dry_run})
    if "unwritable" in result:
        raise UsageError(result["unwritable"])
    return msgspec.convert(result | {"file": str(path), "dry_run": dry_run}, LoadedCache)


def _group(planned: Group, outcome: dict[str, Any]) -> Group:
    facts = {key: outcome.get(key) for key in ("done", "failures", "time_s", "after_load")}
    facts["cold"] = {key: outcome[key] for key in ("compiled", "autotuned")}
    return msgspec.convert(msgspec.to_builtins(planned) | facts, Group)


def _require_replaceable(file: Path) -> None:
    try:
        if not file.parent.is_dir():
            raise UsageError(f"There is no folder {file.parent}. Make it, or give --out another place.")
        if file.exists() and not (file.is_file() and (not file.stat().st_size or _is_cache(file))):
            raise UsageError(f"{file} exists and is no cache, so it is not replaced. Give --out another name.")
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}. Give --out another place.") from None


def _is_cache(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return MANIFEST in archive.namelist()
    except zipfile.BadZipFile:
        return False


def _capability(text: str) -> str:
    if not (found := re.fullmatch(r"(?:sm_?)?([1-9]\d?)\.?(\d)a?", text)):
        raise UsageError(f"--arch takes a compute capability, such as 9.0 or sm_90, not {text!r}.")
    return f"{found[1]}.{found[2]}"


def _require_arch(arch: str | None, machine: dict[str, Any], device: str) -> None:
    if arch is not None and (device != "cuda" or arch != machine["arch"]):
        live = f"{machine['gpu']}, which is {machine['arch']}" if device == "cuda" else "the CPU"
        raise RefusedError(
            f"--arch is {arch}, but the references would run on {live}. Autotuning needs the real GPU: "
            "run this on one of that architecture, or leave --arch out."
        )
