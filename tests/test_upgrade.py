"""A job that the released forge sent can be collected by this one, and a stored gate of each version is read."""

import json
import subprocess
import sys
import tarfile

import pytest
from support import ROOT, environment, forge

from forgekernel.worker.protocol import codec, tasks, version_1

RELEASED = "f47a56b"
FORMATS = ROOT / "tests" / "formats"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    command = ["git", "archive", "--output", folder / "tree.tar", RELEASED, "forgekernel", "card_template"]
    if subprocess.run(command, cwd=ROOT, capture_output=True).returncode:
        pytest.skip("needs the repository's history")
    with tarfile.open(folder / "tree.tar") as archive:
        archive.extractall(folder, filter="data")

    def run(workspace, *arguments):
        env = environment(PYTHONPATH=str(folder), CUDA_VISIBLE_DEVICES="")
        command = [sys.executable, "-m", "forgekernel", *map(str, arguments), "--json"]
        return json.loads(subprocess.run(command, cwd=workspace, env=env, capture_output=True, check=True).stdout)

    return run


def test_jobs_of_the_released_version_are_collected_and_not_run_again(workspace, released):
    released(workspace, "new", "swiglu")
    card = workspace / "operators" / "swiglu"
    baseline = released(workspace, "swiglu", "baseline", "--repeat", 1)
    gate = released(workspace, "swiglu", "gate", card / "candidates" / "example.py", "--min-speedup", 0.001)
    assert (
        forge(workspace, "jobs", "collect", baseline["job"], "--json", expect=0).json["readings"]
        == baseline["readings"]
    )
    collected = forge(workspace, "jobs", "collect", gate["job"], "--json", expect=0).json
    for key in ("job", "seed", "verdict", "speedup_low", "checks", "source_hash"):
        assert collected[key] == gate[key]
    assert len(forge(workspace, "jobs", "--json", expect=0).json["jobs"]) == 2


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_gate_is_read(version):
    stored = json.loads((FORMATS / f"gate-job-{version}.json").read_text())
    request, result = tasks.decode_request(stored["request"]), tasks.decode_result("trial", stored["result"])
    candidate, target = request.sides
    assert (candidate.role, target.role, target.checkout.depth) == ("candidate", "target", 0)
    assert (request.targets["cpu-small"].side, request.thresholds.min_speedup) == (1, 0.001)
    assert result.sides[0].comparisons["cpu-small"].anchor.interval.low > 0.001
    assert result.sides[0].source_hash == result.sides[1].source_hash is not None


def test_a_card_of_the_released_version_gets_scenarios(workspace, released):
    released(workspace, "new", "swiglu")
    result = forge(workspace, "swiglu", "check", "operators/swiglu/candidates/example.py", "--json", expect=0).json
    assert {"layout/up/sliced", "shape/rows=65"} <= {each["name"] for each in result["scenarios"]}


def test_a_request_is_written_again_as_version_1_wrote_it():
    stored = json.loads((FORMATS / "gate-job-1.json").read_text())["request"]
    (again,) = version_1.earlier_forms(tasks.decode_request(stored))
    assert again == {key: value for key, value in stored.items() if key not in ("protocol", "gpu_uuid")}


def test_a_collected_result_keeps_the_keys_of_version_1():
    stored = json.loads((FORMATS / "gate-job-1.json").read_text())["result"]
    printed = version_1.with_earlier_keys(codec.encode(tasks.decode_result("trial", stored)))
    assert printed.keys() >= stored.keys()
    assert (printed["checks"], printed["sides"]["candidate"]["source_hash"]) == (
        stored["checks"],
        stored["sides"]["candidate"]["source_hash"],
    )
