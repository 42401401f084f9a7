"""Workloads from the command line: parameters, sweeps, dtypes, patterns, frozen inputs and the backward phase."""

import io

import pytest
from rich.console import Console
from support import forge, records

from forgekernel.cards import Card
from forgekernel.cards.ad_hoc import names_from_flags
from forgekernel.errors import UsageError
from forgekernel.report.sweeps import Point, print_plots
from forgekernel.workspace import Workspace

# Its forward pass is slow, and it has no gradient for `up`.
LORA = """
import time, torch
def run(gate, up):
    time.sleep(0.02)
    return torch.nn.functional.silu(gate) * up.detach()
"""


def selected(tmp_path, op, workloads=(), params=(), sweeps=(), dtype=None, no_grad=(), has_gpu=True):
    card = Card(Workspace(tmp_path).operator(op))
    chosen = card.select_workloads(names_from_flags(workloads, params, sweeps, dtype, no_grad), has_gpu=has_gpu)
    assert [card.workload(each.name) for each in chosen] == chosen
    return {each.name: each for each in chosen}


def test_sweeps_multiply_and_every_name_leads_back_to_its_workload(tmp_path):
    found = selected(tmp_path, "rms_norm", ["h4k"], ["eps=1"], ["rows=256, 1_024", "width=64,128"], "FP16", ["weight"])
    assert [(each.params["rows"], each.params["width"]) for each in found.values()] == [
        (256, 64),
        (256, 128),
        (1024, 64),
        (1024, 128),
    ]
    first = found["h4k@rows=256@width=64@eps=1.0@dtype=float16@no-grad=weight"]
    assert (first.dtype, first.no_grad) == ("float16", ["weight"])


def test_a_pattern_keeps_to_this_device_and_to_workloads_that_have_the_parameter(tmp_path):
    assert list(selected(tmp_path, "attention", ["mha*"])) == ["mha-4k", "mha-16k"]
    assert list(selected(tmp_path, "attention", ["*packed"], has_gpu=False)) == ["cpu-packed"]
    assert list(selected(tmp_path, "attention", sweeps=["lengths=[1,2],[9]"])) == [
        "packed@lengths=[1,2]",
        "packed@lengths=[9]",
    ]
    assert list(selected(tmp_path, "rms_norm", params=["rows=8", "width=8"])) == ["h4k@rows=8@width=8"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"params": ["row=8"]}, r"Did you mean 'rows'\? Its parameters are: rows, width"),
        ({"params": ["rows"]}, "NAME=VALUE"),
        ({"sweeps": ["rows="]}, "NAME=VALUE"),
        ({"params": ["rows=8k"]}, "a whole number"),
        ({"params": ["rows=1,2"]}, "use --sweep"),
        ({"params": ["rows=0"]}, "1 or more"),
        ({"params": ["eps=nan"]}, "a number"),
        ({"params": ["rows=1"], "sweeps": ["rows=2,3"]}, "set twice"),
        ({"dtype": "int8"}, "Choose from"),
        ({"no_grad": ["weights"]}, "Did you mean 'weight'"),
        ({"no_grad": ["x", "weight"]}, "--phase fwd"),
        ({"workloads": ["z*"]}, "no workload 'z"),
    ],
)
def test_a_mistake_is_named(tmp_path, flags, message):
    with pytest.raises(UsageError, match=message):
        selected(tmp_path, "rms_norm", **flags)


def test_the_plot_shows_where_a_kernel_starts_to_lose():
    out = Console(file=io.StringIO(), width=200)
    points = [(4096, 8, 4, "slower"), (256, 1, 2, "faster"), (1024, 2, 2, "same")]
    print_plots(out, "k.py", [Point(f"h@rows={rows}", ms, ref, ref / ms, word) for rows, ms, ref, word in points])
    rows = [line.split() for line in out.file.getvalue().splitlines() if "·" in line]
    assert [row[0] for row in rows] == ["256", "1024", "4096"]
    assert (rows[0][1][0], rows[2][1][-1], rows[1][1].count("*")) == ("x", "x", 1)
    assert (rows[0][2], rows[2][2]) == ("·" * 12 + "|" + "█" * 12, "█" * 12 + "|" + "·" * 12)
    assert "It starts to lose at rows=4096." in out.file.getvalue()


@pytest.mark.slow
def test_the_backward_phase_leaves_out_the_forward_pass_and_a_frozen_input_needs_no_gradient(workspace, card):
    (workspace / "k.py").write_text(LORA)
    flags = ("--no-grad", "up", "--phase", "bwd", "--param", "rows=16")
    ranking = forge(workspace, "swiglu", "compare", "k.py", "--no-refs", *flags, "--json", expect=0).json
    (workload,) = ranking["workloads"]
    assert (ranking["phase"], workload["name"]) == ("bwd", "cpu-small@rows=16@no-grad=up@phase=bwd")
    assert workload["ranking"][0]["ms"] < 20


@pytest.mark.slow
def test_a_sweep_gets_a_baseline_of_its_own_and_ends_in_a_plot(workspace, card):
    forge(workspace, "swiglu", "baseline", "--repeat", 1, expect=0)
    example = card / "candidates" / "example.py"
    out = forge(workspace, "swiglu", "gate", example, "--sweep", "rows=16,64", "--min-speedup", 0.1, expect=0).out
    assert "cpu-small@rows=64" in out and "slower | faster" in out and "stale" not in out
    assert len(records(workspace, "swiglu")) == 2
    forge(workspace, "swiglu", "baseline", "--show", "--workload", "cpu-small", expect=0)
    forge(workspace, "swiglu", "baseline", "--show", "--param", "rows=16", expect=0)
    assert "cpu-small@rows=16" in forge(workspace, "swiglu", "history", expect=0).out
