"""Decide whether a cache fits the machine that is to use it."""

import ctypes
import platform

from ..hardware import probe
from ..protocol.caches import CacheLabel, CacheMachine
from ..protocol.cards import DeviceName

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
# Compiled launchers are Python extensions, so Python's minor version and the platform count too.
_MUST_MATCH = {
    "cuda": ("arch", "platform", "python", "torch", "cuda", "triton"),
    # torch.compile builds for the very CPU that it runs on.
    "cpu": ("hardware", "platform", "python", "torch"),
}


def describe(packages: list[str]) -> CacheMachine:
    arch, memory_bytes = _gpu()
    return CacheMachine(**vars(probe.describe(packages)), arch=arch, memory_bytes=memory_bytes)


def _gpu() -> tuple[str | None, int]:
    """The compute capability and the memory of the GPU that torch calls `cuda:0`."""
    device, major, minor, memory = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None, 0
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
        or driver.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    )
    return (None, 0) if failed else (f"{major.value}.{minor.value}", memory.value)


def label(machine: CacheMachine, device: DeviceName) -> CacheLabel:
    """The label of a cache that is made on `device` of this machine."""
    on_gpu = device == "cuda"
    return CacheLabel(
        device=device,
        hardware=machine.gpu if on_gpu else f"CPU: {machine.cpu}",
        platform=f"{platform.system()} {platform.machine()}",
        python=".".join(machine.python.split(".")[:2]),
        torch=machine.torch,
        arch=machine.arch if on_gpu else None,
        cuda=machine.cuda if on_gpu else None,
        triton=machine.triton if on_gpu else None,
        packages=machine.packages,
    )


def differences(made: CacheLabel, here: CacheLabel) -> list[str]:
    """List the differences that make a cache unusable. A package that is not installed here does not count."""
    pairs = [(key, getattr(made, key), getattr(here, key)) for key in _MUST_MATCH[made.device]]
    pairs += [(name, made.packages[name], version) for name, version in here.packages.items() if version]
    return [f"{key} is {then or 'none'} there and {now or 'none'} here" for key, then, now in pairs if then != now]
