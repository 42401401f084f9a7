"""The guard sees each way to replace a function of the harness."""

import time
import types

import pytest
import torch

from forgekernel.worker.protocol.findings import Finding
from forgekernel.worker.runtime import guard
from forgekernel.worker.windows import timeline


@pytest.mark.parametrize(
    ("owner", "name", "value", "reported"),
    [
        (time, "process_time", float, "time.process_time"),
        (timeline.KernelCounts, "require_complete", print, "KernelCounts.require_complete"),
        (timeline.union_ms, "__code__", (lambda activities: 0.0).__code__, "timeline.union_ms"),
        # The class only inherits this one.
        (torch.Tensor, "allclose", print, "Tensor.allclose"),
    ],
)
def test_a_replacement_is_named(monkeypatch, owner, name, value, reported):
    check = guard.watch(types.ModuleType("op"))
    check()
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(Finding, match=rf"It replaced \S*{reported},"):
        check()
