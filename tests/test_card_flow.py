"""Baselines and gates of a card on the CPU, through the real command."""

from types import SimpleNamespace

import pytest
from support import OPERATORS, forge, records

from forgekernel.workflows.baseline.card_runs import far_slower

# Waiting makes a side slower by a margin that no noisy machine upsets.
SLOW = """
import time
import torch
def run(gate, up):
    time.sleep(0.02)
    return torch.nn.functional.silu(gate) * up
"""
WINDOWS = {"busy", "graph", "pipelined", "host", "call"}


def baseline(folder, *flags, expect=0):
    return forge(folder, "swiglu", "baseline", "--repeat", 1, "--json", *flags, expect=expect)


def gate(folder, file, *flags, expect):
    return forge(folder, "swiglu", "gate", file, "--json", *flags, expect=expect).json


def append(file, text):
    file.write_text(file.read_text() + text)


def test_a_baseline_keeps_the_fastest_reference_of_the_fastest_run(workspace, card):
    (card / "references" / "slow.py").write_text(SLOW)
    (card / "references" / "broken.py").write_text("import no_such_library")
    (card / "references" / "absent.py").write_text("")
    append(card / "card.toml", '[references.absent]\npackage = "not_installed"\nremedy = "pip install it"\n')
    record = forge(workspace, "swiglu", "baseline", "--repeat", 2, "--json", expect=0).json
    assert (record["ref_name"], record["workloads"], record["ms_device"]) == ("torch", ["cpu-small"], None)
    assert record["ms"] == min(record["samples_ms"])
    assert [len(run["readings"]) for run in record["runs"]] == [4, 4]
    for reading in record["readings"]:
        assert (reading["windows"].keys(), reading["missing"].keys()) == (WINDOWS, WINDOWS - {"call"})
        assert reading["peak_memory_bytes"] >= 128 * 512 * 4
    unavailable = {each["reference"]: each for each in record["unavailable"]}
    assert unavailable["absent"]["remedy"] == "pip install it"
    assert "No module named 'no_such_library'" in unavailable["broken"]["reason"]
    assert "CPU time" in forge(workspace, "swiglu", "baseline", "--show", expect=0).out
    baseline(workspace, expect=3)
    assert "not_installed is not installed" in baseline(workspace, "--ref", "absent", "--force", expect=4).err


def test_later_runs_leave_out_a_reference_that_is_far_behind_and_the_record_keeps_its_readings(workspace, card):
    (card / "references" / "slow.py").write_text(SLOW)
    (card / "references" / "slower.py").write_text(SLOW.replace("0.02", "0.06"))
    # The second run is the fastest, and so the one that is kept.
    first_only = "import os\nFIRST = not os.path.exists('ran')\nopen('ran', 'w')\n"
    (card / "references" / "quick.py").write_text(first_only + SLOW.replace("0.02", "0.01 * FIRST"))
    references = [word for name in ("quick", "slow", "slower") for word in ("--ref", name)]
    record = forge(workspace, "swiglu", "baseline", "--repeat", 2, *references, "--json", expect=0).json
    first, second = record["runs"]
    assert ({each["reference"] for each in second["readings"]}, record["job"]) == ({"quick", "slow"}, second["job"])
    slowest = [each for each in first["readings"] if each["reference"] == "slower"]
    assert len(slowest) == 2
    assert record["readings"] == second["readings"] + slowest


@pytest.mark.parametrize(
    ("times_ms", "left_out"),
    [
        ({"x": [1, 9, 20]}, {2}),
        ({"x": [1, 1.5, 1.9, 2.1]}, {3}),
        ({"x": [1, 1.5, 9], "y": [5, 6, 7]}, set()),
        ({"x": [1, 9]}, set()),
    ],
)
def test_a_reference_stays_if_it_is_second_or_close_anywhere(times_ms, left_out):
    readings = [
        SimpleNamespace(workload=workload, phase="fwd", reference=place, anchor_ms=each)
        for workload, times in times_ms.items()
        for place, each in enumerate(times)
    ]
    assert {each.reference for each in far_slower(readings)} == left_out


def test_a_run_whose_process_dies_is_tried_again(workspace, card):
    dies_once = "import os\nif not os.path.exists('died'):\n    open('died', 'w')\n    os.abort()\n"
    (card / "references" / "flaky.py").write_text(dies_once + SLOW)
    assert baseline(workspace, "--ref", "flaky").json["runs"][0]["attempts"] == 2


@pytest.mark.slow
def test_architecture_is_the_target_and_frozen_does_not_run_it(workspace, card):
    (card / "references" / "slow.py").write_text(SLOW + "open('loads', 'a').write('.')")
    baseline(workspace, "--ref", "slow", "--role", "architecture")
    baseline(workspace, "--ref", "torch")
    for flags, loads in (((), ".."), (("--frozen", "--phase", "fwd"), "..")):
        result = gate(workspace, f"{card}/candidates/example.py:run", *flags, expect=0)
        (workload,) = result["workloads"]
        assert (result["verdict"], workload["reference"], workload["role"]) == ("faster", "slow", "architecture")
        assert 1 < result["speedup_low"] < result["speedup"] < result["speedup_high"]
        assert (workspace / "loads").read_text() == loads
    assert len(records(workspace, "swiglu")) == 2


@pytest.mark.slow
def test_a_stale_baseline_is_named_and_measured_again(workspace, card):
    baseline(workspace)
    append(card / "references" / "torch.py", "# edited\n")
    (workspace / "slow.py").write_text(SLOW)
    assert "reference torch was" in forge(workspace, "swiglu", "baseline", "--show", expect=1).out
    assert "is stale" in gate(workspace, "slow.py", "--frozen", expect=3)["error"]
    result = gate(workspace, "slow.py", expect=1)
    assert (result["verdict"], len(records(workspace, "swiglu"))) == ("slower", 2)
    assert "is stale" in result["notes"][0]


@pytest.mark.slow
def test_an_ncu_line_that_cannot_be_measured_is_inconclusive(workspace, card):
    append(card / "card.toml", '[[gate.ncu]]\nmetric = "spill_sectors"\nmax = 0\n')
    baseline(workspace)
    result = gate(workspace, card / "candidates" / "example.py", "--min-speedup", 0.001, expect=5)
    assert result["workloads"][0]["ncu"][0]["status"] == "inconclusive"


@pytest.mark.parametrize(
    ("file", "addition", "says"),
    [
        ("card.toml", "[gate]\nmax_peak_memory_mb = 0.1\n", "over the card's cap of 0.1 MB"),
        ("op.py", "flops = lambda **_: 1e15\n", "under the roofline floor"),
    ],
)
def test_a_limit_of_the_card_rejects(workspace, card, file, addition, says):
    append(card / file, addition)
    result = forge(workspace, "swiglu", "check", card / "candidates" / "example.py", "--json", expect=1).json
    assert result["verdict"] == "rejected"
    assert says in result["reasons"][0]


@pytest.mark.parametrize(
    ("addition", "says"),
    [
        ("oracle = lambda gate, up: gate * up * torch.nan\n", "oracle returned NaN"),
        ("drawn = make_inputs\nmake_inputs = lambda **a: drawn(**a) | {'up': torch.randn(128, 512)}\n", "generator"),
        ("make_inputs = lambda **_: (torch.ones(1),)\n", "must return a dict"),
        ("make_inputs = lambda **_: {'gate': torch.ones(1), 'up': 1.0}\n", "names 'up', but the floating-point"),
        ("make_inputs = lambda **_: dict.fromkeys(['gate', 'up'], torch.ones(1).half())\n", "workload's `dtype`"),
        ("flops = lambda **_: None\n", "flops must return a finite number"),
    ],
)
def test_a_broken_card_is_not_the_candidates_fault(workspace, card, addition, says):
    append(card / "op.py", addition)
    error = forge(workspace, "swiglu", "check", card / "candidates" / "example.py", expect=2).err
    assert "The card's op.py" in error
    assert says in error
    assert "forgekernel/worker" not in error


def test_a_wrong_oracle_is_suspected_when_the_trusted_reference_fails_too(workspace, card):
    append(card / "op.py", "oracle = lambda gate, up: gate * up\n")
    assert (
        "it, or the oracle, is wrong"
        in forge(workspace, "swiglu", "check", card / "references" / "torch.py", expect=1).out
    )


TWO_OUTPUTS = """
import torch
seen = {}
def run(gate, up):
    assert torch.equal(seen.setdefault(up.shape, up), up)
    return torch.nn.functional.silu(gate) * up, gate.detach().amax(dim=1)
"""


def test_a_card_with_an_auxiliary_output_a_constant_input_and_a_helper(workspace, card):
    settings = 'outputs = ["out", "top"]\nauxiliary = ["top"]\nconstant = ["up"]'
    text = (card / "card.toml").read_text().replace('outputs = ["out"]', settings)
    (card / "card.toml").write_text(text.partition("[checks.large-values]")[0])
    (card / "_maths.py").write_text("oracle = lambda gate, up: (gate * gate.sigmoid() * up, gate.amax(dim=1))")
    append(card / "op.py", "from _maths import oracle\n")
    (card / "references" / "torch.py").write_text(TWO_OUTPUTS)
    result = forge(workspace, "swiglu", "check", card / "references" / "torch.py", "--json", expect=0).json
    assert {error["tensor"] for error in result["checks"][0]["errors"]} == {"out", "top", "grad_gate", "grad_up"}


@pytest.mark.parametrize(
    "candidate",
    [
        "attention/candidates/per_sequence.py",
        "cross_entropy/candidates/saved_softmax.py",
        "linear_cross_entropy/candidates/recomputed.py",
        "rope/candidates/own_backward.py",
        "gated_delta_rule/references/torch.py",
    ],
)
def test_each_bundled_card_passes_a_correct_kernel(workspace, candidate):
    result = forge(workspace, candidate.split("/")[0], "check", OPERATORS / candidate, "--json", expect=0).json
    assert result["verdict"] == "correct"
    assert {check["phase"] for check in result["checks"]} == {"train", "fwd"}
    assert len({check["name"] for check in result["checks"]}) > len(result["workloads"])


IN_PLACE_BACKWARD = """
import torch

def run(gate, up):
    out = torch.nn.functional.silu(gate) * up
    if out.requires_grad:
        out.register_hook(lambda upstream: (upstream.clone(), upstream.zero_())[0])
    return out
"""


def test_the_upstream_gradient_may_be_overwritten_only_if_the_card_says_so(workspace, card):
    (workspace / "kernel.py").write_text(IN_PLACE_BACKWARD)
    assert "changed the upstream gradient of out" in forge(workspace, "swiglu", "check", "kernel.py", expect=1).out
    (card / "card.toml").write_text("overwritable_upstream = true\n" + (card / "card.toml").read_text())
    forge(workspace, "swiglu", "check", "kernel.py", expect=0)


def test_a_reference_is_not_taken_for_the_library_that_it_is_named_after(workspace, card):
    (card / "references" / "absent.py").write_text(
        "import absent\ndef run(gate, up):\n    return absent.swiglu(gate, up)"
    )
    record = forge(workspace, "swiglu", "baseline", "--repeat", 1, "--json", expect=0).json
    assert "No module named 'absent'" in record["unavailable"][0]["reason"]
