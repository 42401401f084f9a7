import shlex
import sys

import pytest
import torch
from support import forge

import forgekernel


def test_each_step_gets_its_own_setup_outside_the_window(monkeypatch, capsys):
    clock, used = [0], []
    monkeypatch.setattr("forgekernel.worker.windows.call.perf_counter_ns", lambda: clock[0])

    def setup():
        clock[0] += 10**9
        return (object(),)

    def step(token):
        clock[0] += 2 * 10**6
        used.append(token)

    timing = forgekernel.time_step(step, setup=setup, device="cpu", flops=4e9, quiet=True)
    assert (timing.ms, timing.tflops, timing.ms_device) == (2.0, 2.0, None)
    assert len(set(used)) == len(used)
    assert capsys.readouterr().out == ""


def test_ref_cmd_reads_what_the_timer_prints(workspace):
    script = "import torch, forgekernel; open('ms', 'w').write(str(forgekernel.time_step(torch.ones(99).sin).ms))"
    command = shlex.join([sys.executable, "-c", script])
    record = forge(workspace, "demo", "baseline", "--ref-cmd", command, "--repeat", 1, "--json", expect=0).json
    assert record["ms"] == float((workspace / "ms").read_text())


def test_a_tensor_s_device_is_taken_and_an_absent_gpu_is_refused(monkeypatch):
    assert forgekernel.time_step(lambda: None, device=torch.ones(1).device, quiet=True).ms_device is None
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="no CUDA GPU"):
        forgekernel.time_step(lambda: None, device="cuda")
