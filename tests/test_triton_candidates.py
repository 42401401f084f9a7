"""The bundled Triton kernels: interpreted on the CPU, and through `check` on a GPU."""

import importlib.util
import json
import subprocess
import sys

import pytest
from support import OPERATORS, ROOT, environment, forge

pytestmark = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs Triton")

FILES = {"attention": OPERATORS / "attention/candidates/tiled_triton.py"} | {
    file.parts[-3]: file for file in OPERATORS.glob("*/candidates/fused_triton.py")
}
FILTER = {"channels": 24, "channels_first": False, "spread": 1}
HEADS = {"heads": 4, "kv_heads": 2, "dim": 32, "logit_scale": 3}


@pytest.mark.parametrize(
    ("op", "names", "params"),
    [
        ("attention", "q k v", HEADS | {"batch": 2, "seq": 150}),
        ("attention", "q k v", HEADS | {"lengths": [3, 157, 70]}),
        ("cross_entropy", "logits", {"rows": 7, "vocab": 40001, "logit_scale": 60, "ignored": 0.3}),
        ("rms_norm", "x weight", {"rows": 7, "width": 101, "scale": 1, "eps": 0.1}),
        ("gated_rms_norm", "x gate weight", {"rows": 37, "width": 101, "scale": 1, "eps": 0.1}),
        ("causal_conv1d", "x weight bias", FILTER | {"taps": 4, "bias": True, "batch": 2, "tokens": 150}),
        ("causal_conv1d", "x weight", FILTER | {"taps": 3, "bias": False, "lengths": [0, 1, 131, 2, 0, 128, 64, 0]}),
    ],
)
def test_interpreted_it_agrees_with_the_oracle(op, names, params):
    script = [sys.executable, ROOT / "tests" / "interpret.py", FILES[op], names, json.dumps(params)]
    done = subprocess.run(script, env=environment(TRITON_INTERPRET="1"), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    errors = json.loads(done.stdout)
    assert len(errors) == 1 + len(names.split())
    assert all(error < 1e-5 for error in errors), errors


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("op", "workload"),
    [
        ("attention", "packed"),
        ("causal_conv1d", "d6k-packed"),
        ("cross_entropy", "small"),
        ("gated_rms_norm", "h128"),
        ("rms_norm", "h4k"),
    ],
)
def test_it_passes_check_and_can_be_captured(workspace, op, workload):
    result = forge(workspace, op, "check", FILES[op], "--workload", workload, "--json", gpu=True, expect=0).json
    assert result["workloads"][0]["reading"]["missing"] == {}
