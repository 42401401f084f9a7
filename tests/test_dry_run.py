"""`--dry-run`: what it catches, and its estimate."""

import shutil

import pytest
from support import OPERATORS, ROOT, forge

from forgekernel import durations
from forgekernel.cards import Card, Implementation, find_implementation, preflight
from forgekernel.durations import Duration, Estimate, Work
from forgekernel.errors import UsageError
from forgekernel.workspace import Workspace


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("def run(gate, up):\n    return (", "line 2 is not valid Python"),
        ("return 1", "is not valid Python"),
        ("def forward(gate, up): ...", "has no function `run`"),
        ("def run(up): ...", "has no argument for gate"),
        ("def run(gate, up, scale): ...", "needs scale"),
        ("import broken\ndef run(gate, up): ...", "broken.py, line 1"),
    ],
)
def test_a_fault_in_the_candidates_source_is_named(workspace, card, source, says):
    (workspace / "kernel.py").write_text(source)
    (workspace / "broken.py").write_text("x = = 1")
    with pytest.raises(UsageError, match=says):
        preflight.check_implementation(
            Card(Workspace(workspace).operator("swiglu")), find_implementation("kernel.py", workspace)
        )


def test_every_bundled_card_and_kernel_passes(workspace):
    imports = set()
    for folder in OPERATORS.iterdir():
        card = Card(Workspace(workspace).operator(folder.name))
        workloads = list(card.workloads.values())
        preflight.check_card(card, workloads + card.checks_for(workloads))
        for file in folder.glob("[cr]*/[!_]*.py"):
            imports |= set(preflight.check_implementation(card, Implementation(str(file))))
    libraries = {
        "liger_kernel",
        "mamba_ssm",
        "fla",
        "flash_attn",
        "flash_attn_interface",
        "cut_cross_entropy",
        "flash_qla",
        "quack",
    }
    assert imports == {"torch", "triton"} | libraries


def test_a_parameter_that_op_py_does_not_take_is_named(workspace, card):
    (card / "card.toml").write_text((card / "card.toml").read_text().replace("[defaults]", "[defaults]\nbias = 1"))
    assert "`make_inputs` does not take bias" in forge(workspace, "swiglu", "baseline", "--dry-run", expect=2).err


def test_the_estimate_comes_from_earlier_runs_and_counts_a_missing_baseline(workspace, card):
    (workspace / "kernel.py").write_text("import absent_library\ndef run(gate, up): ...")
    before = forge(workspace, "swiglu", "gate", "kernel.py", "--dry-run", "--json", expect=0).json
    assert before["estimate_s"] is None
    assert [word in " ".join(before["notes"]) for word in ("absent_library", "measured first")] == [True, True]
    for kind, seconds in (("gate", 100), ("measure", 1000)):
        durations.record(Workspace(workspace), Work("swiglu", "local", kind, ["cpu-small"]), seconds)
    assert 3100 < forge(workspace, "swiglu", "gate", "kernel.py", "--dry-run", "--json").json["estimate_s"] < 3200


def test_a_run_leaves_its_duration(workspace):
    forge(workspace, "demo", "baseline", "--ref-cmd", "sleep 0.3; echo 1 ms", "--repeat", 1, expect=0)
    planned = forge(
        workspace, "demo", "baseline", "--ref-cmd", "sleep 0.3; echo 1 ms", "--repeat", 100, "--dry-run", "--json"
    )
    assert planned.json["estimate_s"] >= 30


def test_other_workloads_bound_an_estimate():
    earlier = [Duration(Work("op", "local", "gate", ["a"]), 10), Duration(Work("op", "box", "gate", ["a", "b"]), 99)]
    assert durations.estimate(earlier, Work("op", "local", "gate", ["a", "b", "c"])) == Estimate(10, 20, 30)
    assert durations.estimate(earlier, Work("op", "local", "check", ["a"])) is None


def test_stored_durations_of_version_1_open(workspace):
    shutil.copy(ROOT / "tests/formats/durations-1.jsonl", Workspace(workspace).state_folder() / "durations.jsonl")
    assert durations.read(Workspace(workspace)) == [Duration(Work("attention", "local", "gate", ["mha-4k"]), 24.5)]
