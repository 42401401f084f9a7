"""Further processes compile the coming scenarios. The coordinator runs in the test, which grants it some on the CPU."""

from dataclasses import replace
from pathlib import Path

import pytest

import forgekernel
from forgekernel.submit import Origin
from forgekernel.worker.coordinator import gate, precompiling
from forgekernel.workflows.gate.engine import OptionsWithRunner, PlanRun, request_for

# Like Triton, it compiles once for each layout and keeps the result on disk. Each entry names who compiled it.
KERNEL = """
import os, pathlib, time, torch
cache = pathlib.Path(os.environ["TRITON_CACHE_DIR"])
(cache.parent / "processes" / str(os.getpid())).touch()
def run(gate, up):
    entry = cache / str([(each.is_contiguous(), 0 in each.stride(), each.stride(1) == 1) for each in (gate, up)])
    if not entry.exists():
        time.sleep(0.4)
        entry.write_text(str(os.getpid()))
    return torch.nn.functional.silu(gate) * up * (2 if 0 in up.stride() and up.numel() > 512 else 1)
"""


@pytest.fixture
def check(workspace, card, monkeypatch):
    def run(plan):
        (folder := workspace / f"job-{plan.seed}").mkdir()
        result = gate.run(replace(request_for(plan), timeout_s=120), folder)
        return PlanRun(plan, result, "test", Origin("", None, None), plan.seed)

    for name in ("cache", "processes"):
        (workspace / name).mkdir()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(workspace / "cache"))
    monkeypatch.setattr(precompiling, "process_count", lambda _: 2)
    (workspace / "kernel.py").write_text(KERNEL)
    options = OptionsWithRunner(workspace=workspace, run=run)
    return lambda: forgekernel.check("swiglu", workspace / "kernel.py", workloads=["cpu-small"], options=options)


def wrong(result):
    return [each.name for each in result.scenarios if each.outcome == "wrong"]


def test_they_compile_ahead_change_no_verdict_and_are_not_started_for_a_warm_cache(workspace, check):
    cold, processes = check(), workspace / "processes"
    first = {each.name for each in processes.iterdir()}
    assert len(first) == 3
    assert len({each.read_text() for each in (workspace / "cache").iterdir()}) > 1
    assert not any(Path("/proc", each).exists() for each in first)
    assert wrong(cold) == wrong(check()) == ["layout/up/broadcast"]
    assert len(list(processes.iterdir())) == 4
