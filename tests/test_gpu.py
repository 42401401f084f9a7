"""The measuring path on a GPU, with the real libraries."""

import importlib.util
import json
import shutil
import subprocess
import sys

import pytest
from support import environment, forge

pytestmark = pytest.mark.gpu

needs_ncu = pytest.mark.skipif(shutil.which("ncu") is None, reason="needs Nsight Compute")


def needs(package):
    return pytest.mark.skipif(importlib.util.find_spec(package) is None, reason=f"needs {package}")


def baseline(folder, op, *flags, **variables):
    return forge(folder, op, "baseline", "--repeat", 1, "--json", *flags, gpu=True, expect=0, **variables).json


@needs("liger_kernel")
def test_a_step_that_syncs_has_every_window_but_graph(workspace):
    record = baseline(workspace, "cross_entropy", "--workload", "small", "--ref", "liger", "--ref", "torch", "--no-ncu")
    readings = {(each["reference"], each["phase"]): each for each in record["readings"]}
    assert set(readings) == {(name, phase) for name in ("liger", "torch") for phase in ("fwd", "train")}
    for (name, _), reading in readings.items():
        absent = [window for window, time_ms in reading["windows"].items() if time_ms is None]
        assert absent == list(reading["missing"]) == (["graph"] if name == "liger" else [])
        assert reading["clocks"]["sm_mhz"] > 0
    assert "syncs the host" in readings["liger", "train"]["missing"]["graph"]
    assert record["device_window_basis"] == "cupti_busy"


@needs("fla")
def test_a_host_bound_reference_is_flagged(workspace):
    record = baseline(workspace, "gated_delta_rule", "--workload", "t256", "--ref", "fla", "--no-ncu")
    assert any("fla on t256 is host-bound" in note for note in record["notes"])


def test_without_ncu_the_kernel_table_is_the_steps_own(workspace, card):
    record = baseline(workspace, "swiglu", PATH="/nowhere", CUDA_HOME="/nowhere")
    assert any("ncu was not found" in note for note in record["notes"])
    assert record["ncu"] is None
    # silu and a product forward; two products and silu's gradient backward. No flush, marker, input or copy.
    assert sum(kernel["launches"] for kernel in record["kernels"]) == 5
    assert record["readings"][0]["peak_memory_bytes"] % (8192 * 4096 * 2) < 1 << 20


@needs_ncu
def test_signatures_are_archived_compared_and_gated(workspace, card):
    with (card / "card.toml").open("a") as file:
        file.write('[[gate.ncu]]\nmetric = "spill_sectors"\nmax = 0\n')
        file.write('[[gate.ncu]]\nmetric = "dram_bytes"\nmax_ratio = 1.1\n')
    record = baseline(workspace, "swiglu")
    assert record["ncu"]["total_launches"] == 5
    assert None not in record["ncu"].values()
    candidate = card / "candidates" / "example.py"
    result = forge(workspace, "swiglu", "gate", candidate, "--min-speedup", 0.001, "--json", gpu=True, expect=1).json
    assert [line["status"] for line in result["workloads"][0]["ncu"]] == ["passed", "failed"]
    shown = forge(workspace, "swiglu", "profile", candidate, gpu=True, expect=0).out
    assert "DRAM" in shown
    assert "candidate" in shown


@pytest.mark.alone
def test_the_sustained_regime_fails_a_step_done_twice(workspace, card):
    with (card / "card.toml").open("a") as file:
        file.write('[gate]\nphase = "fwd"\n')
    archived = baseline(workspace, "swiglu", "--no-ncu")["sustained"]["n8k"]["torch"]
    twice = (card / "references" / "torch.py").read_text().replace("def run", "def once")
    (workspace / "twice.py").write_text(f"{twice}\ndef run(gate, up):\n    once(gate, up)\n    return once(gate, up)\n")
    flags = ["--regime", "sustained", "--json"]
    result = forge(workspace, "swiglu", "gate", "twice.py", *flags, gpu=True, expect=1).json
    (workload,) = result["workloads"]
    assert (result["regime"], result["verdict"], workload["archived_ms"]) == ("sustained", "slower", archived["ms"])
    assert workload["clocks"]["sm_mhz"] > 0
    assert workload["sustained"]["candidate"]["joules"] > workload["sustained"]["reference"]["joules"] > 0
    frozen = forge(workspace, "swiglu", "gate", "twice.py", "--regime", "sustained", "--frozen", gpu=True, expect=1)
    assert "J a step" in frozen.out


LOAD = "import torch\nx = torch.randn(8192, 8192, device='cuda')\nprint(flush=True)\nwhile True: (x @ x).sum().item()"


@pytest.mark.alone
def test_a_gate_is_inconclusive_while_another_process_loads_the_gpu(workspace, card):
    baseline(workspace, "swiglu", "--no-ncu")
    arguments = "swiglu", "gate", card / "references" / "torch.py", "--json"
    with subprocess.Popen([sys.executable, "-c", LOAD], stdout=subprocess.PIPE) as load:
        try:
            load.stdout.readline()
            result = forge(workspace, *arguments, gpu=True, expect=5).json
        finally:
            load.kill()
    assert result["contended"] and "Another process was using the GPU" in result["reasons"][0]


def test_peak_memory_leaves_out_the_inputs_that_stay(workspace, card):
    text = (card / "card.toml").read_text().replace('["gate", "up"]', '["gate"]\nconstant = ["up"]')
    (card / "card.toml").write_text(text)
    readings = {each["phase"]: each for each in baseline(workspace, "swiglu", "--no-ncu")["readings"]}
    # silu's result and the product.
    assert readings["fwd"]["peak_memory_bytes"] == 2 * 8192 * 4096 * 2


FAILS_ON_ANOTHER_STREAM = """
import torch
def run(gate, up):
    if torch.cuda.current_stream() != torch.cuda.default_stream():
        raise RuntimeError("only the default stream")
    return torch.nn.functional.silu(gate) * up
"""


def test_a_fault_before_the_capture_is_an_error_and_no_missing_window(workspace, card):
    (workspace / "picky.py").write_text(FAILS_ON_ANOTHER_STREAM)
    result = forge(workspace, "swiglu", "check", "picky.py", "--json", gpu=True, expect=4).json
    assert result["verdict"] == "error" and "only the default stream" in result["reasons"][0]


MOVE_SCRIPT = """
import torch
from forgekernel.worker.hardware.devices import Gpu
gpu = Gpu()
def allocations_of_a_block():
    before = torch.cuda.memory_stats()["num_device_alloc"]
    with gpu.aside():
        inputs = [torch.ones(size, device="cuda") for size in (10, 200_000, 1 << 20, 1 << 24)]
    outputs = [each + 1 for each in inputs]
    return torch.cuda.memory_stats()["num_device_alloc"] - before
first, reserved = allocations_of_a_block(), torch.cuda.memory_reserved()
gpu.move_buffers()
freed = torch.cuda.memory_stats()["num_device_free"]
print(first, freed, allocations_of_a_block(), torch.cuda.memory_reserved() - reserved)
"""


def test_moved_buffers_are_given_back_and_ready_before_the_next_block():
    done = subprocess.run([sys.executable, "-c", MOVE_SCRIPT], env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, freed, later, grown_bytes = map(int, done.stdout.split())
    assert freed > first > 0 and (later, grown_bytes) == (0, 0)


TIMER_SCRIPT = """
import torch, forgekernel
x = torch.randn(1 << 22, device="cuda")
forgekernel.time_step(lambda own: own.mul_(2).sin(), setup=lambda: (x.clone(),), flops=1e6)
forgekernel.time_step(lambda: x.sum().item(), device=x.device)
forgekernel.time_step(lambda: x.cos() is None)
def escapes():
    middle = torch.empty_like(x)
    with torch.cuda.stream(torch.cuda.default_stream()):
        torch.sin(x, out=middle)
    return middle + 1
forgekernel.time_step(escapes)
"""


def test_the_timer_proves_its_graph_window():
    done = subprocess.run([sys.executable, "-c", TIMER_SCRIPT], env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    whole, syncs, returns_nothing, escapes = map(json.loads, done.stdout.splitlines())
    assert whole["missing"] == {}
    assert None not in whole.values()
    assert "syncs the host" in syncs["missing"]["graph"]
    assert "returns no tensor" in returns_nothing["missing"]["graph"]
    assert "does not recompute" in escapes["missing"]["graph"]
    assert all(each["ms_device"] > 0 and each["ms_device_graph"] is None for each in (syncs, returns_nothing, escapes))
