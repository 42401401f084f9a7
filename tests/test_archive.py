"""Stored records: whole, versioned, and matched to this machine."""

import json
import shutil
import subprocess
import sys

import msgspec
import pytest
from msgspec.structs import replace
from support import OPERATORS, ROOT, environment, forge, records

from forgekernel.archive import matching, store
from forgekernel.attempts.records import Attempt
from forgekernel.cards import Card
from forgekernel.workspace import Operator, Workspace

FORMATS = ROOT / "tests" / "formats"
COMMITTED = sorted(OPERATORS.glob("*/baselines/*.json"))


def narrowed(opened, stored):
    """Without the keys that were added after `stored` was written."""
    if isinstance(stored, dict):
        return {key: narrowed(opened[key], value) for key, value in stored.items()}
    return [narrowed(*pair) for pair in zip(opened, stored, strict=True)] if isinstance(stored, list) else opened


@pytest.mark.parametrize("path", [*sorted(FORMATS.glob("baseline-*.json")), *COMMITTED], ids=lambda path: path.name)
def test_a_stored_record_opens_whole(path):
    stored, opened = json.loads(path.read_text()), json.loads(msgspec.json.encode(store.read_record(path)))
    assert narrowed(opened, stored) == stored


def test_a_stored_attempt_opens_whole():
    stored = json.loads((FORMATS / "attempt-1.json").read_text())
    assert narrowed(json.loads(msgspec.json.encode(msgspec.convert(stored, Attempt))), stored) == stored


def test_a_version_1_card_and_configuration_open(tmp_path, card):
    shutil.copy(FORMATS / "card-1.toml", card / "card.toml")
    shutil.copy(FORMATS / "forge-1.toml", tmp_path / "forge.toml")
    opened = Card(Operator("swiglu", card, card / "baselines"))
    assert (opened.phase, opened.file.gate.min_speedup, opened.file.gate.ncu[0].max_ratio) == ("fwd", 1.05, 1.1)
    assert [each.max_peak_memory_mb for each in opened.workloads.values()] == [900, 5]
    assert {name: each.kind for name, each in Workspace(tmp_path).config().backends.items()} == {
        "other": "local",
        "box": "ssh",
        "cluster": "slurm",
    }


@pytest.mark.parametrize("path", COMMITTED, ids=lambda path: path.parts[-3])
def test_the_committed_baseline_is_of_todays_card(path):
    """Otherwise it is stale for every user: measure it again."""
    card, baseline = Card(Workspace(ROOT).operator(path.parts[-3])), store.read_record(path)
    on_gpu = card.select_workloads([], has_gpu=True)
    assert baseline.definitions == {workload.name: card.definition(workload) for workload in on_gpu}
    assert all(
        version.endswith(card.references[name].digest()) for name, version in baseline.environment.references.items()
    )
    assert {name: each.source for name, each in baseline.signatures.items()} == dict.fromkeys(baseline.workloads, "ncu")


def test_the_manual_has_the_table_of_the_committed_baselines():
    command = [sys.executable, "-m", "benchmarks.reference_table"]
    table = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True, check=True).stdout
    assert "`flash-attn`" in table and table in (ROOT / "docs" / "internals" / "results.md").read_text()


KILLED_WRITER = """
import os, signal, forgekernel
os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
forgekernel.measure_script_baseline("demo", "echo 9 ms", repeat=1, force=True)
"""


def test_a_writer_that_is_killed_leaves_the_archive_whole(workspace):
    forge(workspace, "demo", "baseline", "--ref-cmd", "echo 2 ms", expect=0)
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER], cwd=workspace, env=environment()).returncode == -9
    shown = forge(workspace, "demo", "baseline", "--show", "--json", expect=0).json
    assert (shown["ms"], shown["others"]) == (2, [])


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda text: text[:100], "Restore it"),
        (lambda text: text.replace('"ms": 2.0', '"ms": "fast"'), "Restore it"),
        (lambda text: text.replace('"ms": 2.0', '"ms": 0'), "Restore it"),
        (lambda text: text.replace('"schema_version": 1', '"schema_version": 9'), "Upgrade forge"),
    ],
)
def test_a_record_that_cannot_be_read_is_named_and_not_skipped(workspace, damage, says):
    forge(workspace, "demo", "baseline", "--ref-cmd", "echo 2 ms", "--repeat", 1, expect=0)
    (path,) = records(workspace)
    path.write_text(damage(path.read_text()))
    error = forge(workspace, "demo", "baseline", "--show", expect=2).err
    assert path.name in error
    assert says in error


def test_the_key_is_the_environment_and_not_the_host():
    baseline = store.read_record(FORMATS / "baseline-1-card.json")
    then = baseline.environment
    assert matching.differences(baseline, replace(then, host="other", gpu_uuid="GPU-2"), baseline.definitions) == []
    now = replace(then, torch="3.0", references=then.references | {"liger": "1.0"})
    assert matching.differences(baseline, now, {"small": "edited"}) == [
        f"torch was {then.torch}, now 3.0",
        f"reference liger was {then.references['liger']}, now 1.0",
        "the definition of small has changed",
    ]


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("H100", "NVIDIA H100 80GB HBM3", True),
        ("h100", "H100", True),
        ("H100 SXM", "NVIDIA H100 80GB HBM3", True),
        ("H100", "NVIDIA H100 PCIe", False),
        ("H100", "H200", False),
        ("RTX 4090", "NVIDIA GeForce RTX 4090 Laptop GPU", False),
        ("RTX 6000", "NVIDIA RTX 6000 Ada Generation", False),
        ("A10", "NVIDIA A100", False),
        ("80GB", "NVIDIA H100 80GB HBM3", False),
        ("NVIDIA", "NVIDIA H100", False),
    ],
)
def test_hardware_labels(one, other, same):
    assert matching.same_hardware(one, other) == matching.same_hardware(other, one) == same
