"""Compile and autotune the references into one file, and load such a file."""

import re
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from forgekernel.errors import NoMeasurementError, RefusedError, UsageError
from forgekernel.worker import atomic_write
from forgekernel.worker.caches.archive import MANIFEST
from forgekernel.worker.caches.tasks import PACKED
from forgekernel.worker.protocol.caches import (
    CacheMachine,
    CacheMachineRequest,
    Counts,
    GroupReport,
    LoadCacheRequest,
    NotLoaded,
    WarmupRequest,
)
from forgekernel.workflows.common.context import Host, Options
from forgekernel.workflows.warmup import plan as warmup_plan
from forgekernel.workflows.warmup.records import Group, LoadedCache, Warmup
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
    machine = host.ask(CacheMachineRequest(packages=warmup_plan.packages(cards)))
    plan = warmup_plan.plan(cards, workloads, references, machine, every_card=not ops)
    _require_arch(arch, machine, plan.device)
    planned = Warmup(
        file=str(file), device=plan.device, complete=False, groups=plan.groups, unavailable=plan.unavailable
    )
    if dry_run:
        return replace(planned, dry_run=True)

    request = WarmupRequest(
        groups=plan.for_worker,
        packages=plan.packages,
        arch=arch,
        verify=verify,
        device=plan.device,
        gpu_uuid=machine.gpu_uuid if plan.device == "cuda" else None,
    )
    try:
        with atomic_write.replacing(file) as partial:
            partial.touch()
            result = host.ask(request, collect={PACKED: partial})
            groups = [_group(group, report) for group, report in zip(plan.groups, result.groups, strict=True)]
            if result.made_on is None:
                reasons = (f"{each.op} {each.reference}: {each.failures[0].reason}" for each in groups)
                raise NoMeasurementError("\n".join([f"No reference ran, so {file} was not written.", *reasons]))
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}. Give --out another place.") from None
    return replace(
        planned,
        complete=not any(group.failures for group in groups),
        groups=groups,
        made_on=result.made_on,
        contents=result.contents,
        size_bytes=file.stat().st_size,
        time_s=time.monotonic() - start,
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
    result = host.ask(LoadCacheRequest(file=str(path), into=folder, write=not dry_run))
    if isinstance(result, NotLoaded):
        raise UsageError(result.unwritable)
    return LoadedCache(**vars(result), file=str(path), dry_run=dry_run)


def _group(planned: Group, report: GroupReport) -> Group:
    cold = Counts(report.compiled, report.autotuned)
    return replace(
        planned,
        done=report.done,
        failures=report.failures,
        time_s=report.time_s,
        cold=cold,
        after_load=report.after_load,
    )


def _require_replaceable(file: Path) -> None:
    try:
        if not file.parent.is_dir():
            raise UsageError(f"There is no folder {file.parent}. Make it, or give --out another place.")
        if file.exists() and not (file.is_file() and (not file.stat().st_size or _is_cache(file))):
            raise UsageError(f"{file} is not a warmup cache, so it was not replaced. Give --out another name.")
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


def _require_arch(arch: str | None, machine: CacheMachine, device: str) -> None:
    if arch is not None and (device != "cuda" or arch != machine.arch):
        live = f"{machine.gpu}, which is {machine.arch}" if device == "cuda" else "the CPU"
        raise RefusedError(
            f"--arch is {arch}, but the references would run on {live}. Autotuning needs the real GPU: "
            "run this on one of that architecture, or leave --arch out."
        )
