"""Carry out the requests of `forge warmup`, and load the cache that any other job names."""

import os
import time
from dataclasses import replace
from pathlib import Path

from ..hardware import inventory
from ..progress import report_progress
from ..protocol.caches import (
    CacheMachine,
    CacheMachineRequest,
    Counts,
    GroupRun,
    LoadCacheRequest,
    Loaded,
    NotLoaded,
    WarmupRequest,
    WarmupResult,
)
from ..protocol.requests import Request
from . import Refusal, archive, loading, machine
from .pool import Pool, with_costs_of

PACKED = "warm-cache.zip"
# GPU memory to allow for each process. One that has released the GPU to compile still holds its context, its inputs and
# its step's intermediate results.
_BYTES_PER_PROCESS = 8e9
_PACKING_S = 20.0


def describe(request: CacheMachineRequest) -> CacheMachine:
    return machine.describe(request.packages)


def load(request: LoadCacheRequest) -> Loaded | NotLoaded:
    try:
        return loading.load(Path(request.file), loading.folders(request.into), write=request.write)
    except loading.Unwritable as error:
        return NotLoaded(str(error))


def load_for_job(request: Request[object]) -> None:
    """The job's processes inherit the environment."""
    if request.cache_file is None:
        return
    try:
        loaded = loading.load(Path(request.cache_file), loading.folders(None), device=request.device, once=True)
    except Refusal as refusal:
        raise Refusal(f"The `cache` of forge.toml cannot be loaded. {refusal}") from None
    os.environ.update(loaded.env)


def warm(request: WarmupRequest, folder: Path) -> WarmupResult:
    device, timeout_s = request.device, request.timeout_s
    deadline = time.monotonic() + timeout_s - min(_PACKING_S, timeout_s / 10)
    here = machine.describe(request.packages)
    # A cluster may give this job another GPU than the one that was probed.
    if request.arch not in (None, here.arch):
        raise Refusal(
            f"--arch is {request.arch}, but the job got {here.gpu} ({here.arch}). "
            "Name the GPU type in the backend's settings in forge.toml."
        )
    cores = inventory.cores()
    width = max(2, cores // 2)
    if device == "cuda":
        width = max(1, min(width, int(here.memory_bytes / _BYTES_PER_PROCESS)))
    pool = Pool(folder, deadline, timeout_s / 2, lambda stage: report_progress(folder, stage))
    runs = [GroupRun(group=group, device=device, threads=max(2, cores - 2)) for group in request.groups]

    caches = loading.folders(folder / "made")
    made = pool.run("warming", runs, caches, width)
    if not any(group.done for group in made):
        return WarmupResult(made)
    # torch.compile picks its ptxas after it has written a graph's code, but before it loads a cached graph, and
    # Triton keys a kernel by the first ptxas that it sees. So a second run compiles other entries than the first.
    twice = [index for index, each in enumerate(made) if device == "cuda" and each.done and each.graphs]
    repeats = [replace(runs[index], many_draws=False) for index in twice]
    for index, again in zip(twice, pool.run("warming again", repeats, caches, width), strict=True):
        made[index] = with_costs_of(made[index], again)
    report_progress(folder, "packing")
    archive.pack(folder / "made", folder / PACKED, machine.label(here, device))
    # Moved, so that an entry which still points into the old folder shows as a miss.
    if (folder / "made").exists():
        (folder / "made").rename(folder / "packed")
    elsewhere = loading.folders(folder / "loaded")
    loaded = loading.load(folder / PACKED, elsewhere, write=request.verify)
    if request.verify:
        busy = [index for index, each in enumerate(made) if each.done and (each.compiled or each.autotuned)]
        repeats = [replace(runs[index], seed=1000, many_draws=False) for index in busy]
        for index, again in zip(busy, pool.run("verifying", repeats, elsewhere, width), strict=True):
            if set(again.done) >= set(made[index].done):
                made[index] = replace(made[index], after_load=Counts(again.compiled, again.autotuned))
    return WarmupResult(made, loaded.made_on, loaded.contents)
