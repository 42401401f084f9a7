"""Describe this host in the detail that `doctor` needs, without importing any library that it asks about."""

import contextlib
import importlib.metadata
import os
import platform
import shutil
import sys
from pathlib import Path

from ..protocol.doctor import Inventory, Process
from . import probe


def describe(modules: list[str], distributions: list[str]) -> Inventory:
    """Modules are versioned as a baseline's key versions them, and distributions by their metadata."""
    machine = probe.describe(modules)
    versions = {name: distribution_version(name) for name in distributions} | machine.packages
    libc, libc_version = platform.libc_ver()
    return Inventory(
        host=machine.host,
        gpu=machine.gpu,
        driver=machine.driver,
        python=machine.python,
        torch=machine.torch,
        cuda=machine.cuda,
        triton=machine.triton,
        versions={name: version for name, version in versions.items() if version is not None},
        executable=sys.executable,
        architecture=platform.machine(),
        glibc=libc_version if libc == "glibc" else None,
        uv=shutil.which("uv"),
        nvcc=cuda_tool("nvcc"),
        other_processes=_processes(machine.gpu_uuid),
    )


def distribution_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def cuda_tool(name: str) -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
    return shutil.which(name) or shutil.which(name, path=toolkit)


def _processes(gpu_uuid: str | None) -> list[Process] | None:
    """None if NVML cannot tell, which is not the same as an idle GPU."""
    if gpu_uuid is not None:
        with contextlib.suppress(ImportError):
            import pynvml

            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                running = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByUUID(gpu_uuid))
                return [Process(each.pid, each.usedGpuMemory) for each in running]
    return None


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
