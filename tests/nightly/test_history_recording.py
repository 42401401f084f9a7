"""Baselines and gates enter history, in series apart from the nightly's."""

import json

from support import forge

from forgekernel.workflows.history.load import load_history


def test_script_baselines_and_gates_are_kept(workspace):
    (workspace / "old.json").write_text(json.dumps({"ms": 3.0, "ref_name": "old", "shape": "other"}))
    forge(workspace, "demo", "baseline", "--ref-cmd", "echo 2 ms", "--ref-name", "lib", "--repeat", 1, expect=0)
    forge(workspace, "demo", "gate", "--cmd", "echo 1 ms", expect=0)
    forge(workspace, "demo", "baseline", "--from-json", "old.json", "--force", expect=0)
    frame = load_history("demo", workspace=workspace).sort_values("created")
    assert frame[["source", "candidate", "candidate_ms"]].values.tolist() == [
        ["baseline", "lib", 2.0],
        ["gate", "echo 1 ms", 1.0],
        ["baseline", "old", 3.0],
    ]
    assert frame["speedup"].dropna().tolist() == [2.0]


def test_a_history_that_cannot_be_written_costs_no_verdict(workspace):
    (workspace / "history").write_text("a file of the user's")
    baseline = forge(workspace, "demo", "baseline", "--ref-cmd", "echo 2 ms", "--repeat", 1, "--json", expect=0).json
    gate = forge(workspace, "demo", "gate", "--cmd", "echo 1 ms", "--json", expect=0).json
    assert all("not in history" in each["notes"][-1] for each in (baseline, gate))
