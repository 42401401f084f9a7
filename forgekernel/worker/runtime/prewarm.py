"""Initialise torch, Triton and the profiler in a standby process, so that the next save does not wait for them."""

import contextlib
import importlib

import torch

from ..hardware.devices import Device, Gpu
from ..windows import busy, timeline


def prewarm(device: Device) -> None:
    def step() -> None:
        leaf = torch.ones(8, device=device.name, requires_grad=True)
        torch.autograd.grad(leaf * leaf, leaf, leaf.detach())

    with device.poisoned():
        step()
    if isinstance(device, Gpu):
        with contextlib.suppress(timeline.RecordsLost):
            busy.trace(device, [step], lambda _: None)
        # Triton loads its driver's helpers at the first launch. This name is not public.
        with contextlib.suppress(ImportError, AttributeError):
            importlib.import_module("triton.runtime").driver.active.get_current_target()
