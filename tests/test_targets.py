"""The target is the best reference that can run, and a verdict says where it may not be."""

import json
import shutil

import pytest
from mock_gpu import MockGpu
from msgspec.structs import replace
from support import forge

from forgekernel import Options, RefusedError, UsageError, import_baseline, list_baselines, measure_baseline
from forgekernel.archive import store
from forgekernel.cards import Card
from forgekernel.report.baselines import print_baselines
from forgekernel.report.verdicts import print_result
from forgekernel.workflows.nightly.night import plan_nightly
from forgekernel.workspace import Workspace


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    return MockGpu(tmp_path / "home", monkeypatch)


def target(gpu, **terms):
    return gpu.gate(**terms).workloads[0].reference


def differences(gpu):
    return list_baselines("swiglu", options=gpu.options)[0].differences


def as_released(gpu):
    for file in gpu.card.glob("baselines/*.json"):
        record = json.loads(file.read_text())
        file.write_text(json.dumps({key: record[key] for key in record.keys() - {"left_out", "earlier_records"}}))


@pytest.mark.parametrize("released", [False, True])
def test_a_baseline_is_stale_once_a_new_reference_can_run(gpu, released):
    gpu.baseline()
    if released:
        as_released(gpu)
    gpu.add_reference("flash", 1.5, 'package = "flash_attn"')
    assert differences(gpu) == []
    assert [(each.reference, each.reason) for each in gpu.gate().workloads[0].untried] == [
        ("flash", "flash_attn is not installed.")
    ]
    gpu.installed["flash_attn"] = "2.8"
    assert differences(gpu) == ["reference flash was not measured, and is available now"]
    with pytest.raises(RefusedError, match="is stale"):
        gpu.gate(frozen=True)
    assert target(gpu) == "flash"


@pytest.mark.parametrize("released", [False, True])
def test_a_reference_that_was_left_out_on_purpose_is_named_and_makes_nothing_stale(gpu, released):
    gpu.baseline(references=["liger"])
    if released:
        as_released(gpu)
    (untried,) = gpu.gate().workloads[0].untried
    assert (differences(gpu), untried.reference) == ([], "torch") and "--ref" in untried.reason


@pytest.mark.parametrize("command", ["gate", "baseline"])
def test_one_failed_import_leaves_no_weak_baseline_in_force(gpu, command):
    gpu.raises = {"liger": None}
    gpu.baseline()
    assert target(gpu) == "torch"
    with pytest.raises(RefusedError):
        gpu.baseline()
    assert len(list(gpu.card.glob("baselines/*.json"))) == 1
    gpu.raises = {}
    getattr(gpu, command)()
    assert target(gpu, frozen=True) == "liger"


def test_a_gate_tries_a_reference_that_raised_in_a_step_only_if_it_was_the_target(gpu):
    gpu.raises = {"liger": "big"}
    gpu.baseline()
    assert "The baseline lacks liger on big: It raised RuntimeError. Install it." in gpu.gate().notes
    assert [each.task for each in gpu.requests] == ["measure", "trial"]
    for gpu.raises in ({}, {"liger": "big"}):
        gpu.baseline(force=True)
    assert any("liger was the target of big" in note for note in gpu.gate().notes)
    gpu.raises = {}
    assert target(gpu) == "liger"


def test_a_pass_names_what_was_not_tried_and_warns_of_eager_pytorch(gpu, capsys):
    print_result(gpu.gate())
    assert "warning" not in capsys.readouterr().out
    gpu.installed = {}
    assert "is eager PyTorch" in gpu.baseline().baseline.notes[-1]
    print_result(result := gpu.gate())
    untried, eager, last = capsys.readouterr().out.splitlines()[-3:]
    assert untried == "warning: These references were not tried, and may be faster than the target: liger."
    assert eager.startswith("warning: The only target is eager PyTorch") and last.startswith("PASSED")
    assert all(each.only_eager for each in result.workloads)
    gpu.add_reference("compile", 5.0)
    assert not any(each.only_eager for each in gpu.gate().workloads)


def test_a_card_can_say_that_its_trusted_reference_is_not_eager(gpu):
    gpu.installed = {}
    gpu.add_reference("torch", 4.0, "eager = false")
    assert not gpu.gate().workloads[0].only_eager


def test_a_backend_switch_is_part_of_the_key(gpu):
    # With no variable set, the key is as released baselines have it.
    key = gpu.baseline().baseline.environment.references["liger"]
    assert key.startswith("0.8, file ")
    gpu.variables = {"UNRELATED": "1"}
    assert differences(gpu) == []
    gpu.variables = {"LIGER_KERNEL_IMPL": "cutile"}
    switched = key.replace("0.8, ", "0.8, LIGER_KERNEL_IMPL=cutile, ")
    assert differences(gpu) == [f"reference liger was {key}, now {switched}"]
    assert gpu.baseline().baseline.environment.references["liger"] == switched
    assert differences(gpu) == []
    gpu.variables = {}
    assert differences(gpu) == [f"reference liger was {switched}, now {key}"]


def test_memory_stands_beside_speed_with_the_speedup_over_a_leaner_reference(gpu, capsys):
    gpu.add_reference("chunked", 3.0)
    gpu.megabytes = {"liger": 4000, "chunked": 140, "torch": 90}
    print_result(result := gpu.gate(workloads=["big"]))
    (workload,), shown = result.workloads, capsys.readouterr().out
    assert (workload.reference, workload.speedup, workload.reference_peak_memory_bytes) == ("liger", 2.0, 4 * 10**9)
    assert (workload.leaner_reference.name, workload.leaner_reference.estimated_speedup) == ("chunked", 3.0)
    assert "reference MB" in shown and "about 3.00×. That figure uses the baseline's times" in shown

    gpu.megabytes["k.py"] = 10
    result = gpu.gate(workloads=["big"])
    assert result.workloads[0].leaner_reference is None
    assert "On big, liger needs 4,000 MB and the candidate 10.0 MB." in result.notes
    gpu.megabytes["k.py"] = 3000
    assert not [note for note in gpu.gate().notes if "MB" in note]


def test_a_slower_baseline_that_replaces_a_faster_one_says_so_everywhere(gpu):
    first = gpu.baseline()
    gpu.ms["liger"] = 5.0
    second = gpu.baseline(force=True)
    warning = f"100.0% slower than another that applies here: 4 ms with torch, against 2 ms with liger in {first.path}"
    for notes in (second.baseline.notes, list_baselines("swiglu", options=gpu.options)[0].baseline.notes):
        assert any(warning in note and f"remove {second.path}" in note for note in notes)
    result = gpu.gate(workloads=["big"])
    assert result.workloads[0].reference == "torch" and sum(warning in note for note in result.notes) == 1


@pytest.mark.parametrize("released", [False, True])
def test_a_merge_does_not_make_the_target_slower_in_silence(gpu, tmp_path, released):
    gpu.baseline()
    shutil.move(gpu.card / "baselines", tmp_path / "branch")
    gpu.ms["liger"] = 5.0
    gpu.baseline()
    shutil.copytree(tmp_path / "branch", gpu.card / "baselines", dirs_exist_ok=True)
    if released:
        as_released(gpu)
    result = gpu.gate(frozen=True)
    # A released record does not say which records it was meant to replace, so the newest applies, as it always has.
    assert result.workloads[0].reference == ("torch" if released else "liger")
    assert any("Gates use the slower one" in note for note in result.notes) == released


def test_of_baselines_that_are_measured_at_once_the_fastest_is_in_force(gpu):
    def finish_another_first(stage):
        if not gpu.requests:
            gpu.baseline(force=True)
            gpu.ms["liger"] = 5.0

    options = Options(workspace=gpu.root, progress=finish_another_first)
    last = measure_baseline("swiglu", repeat=1, force=True, ncu=False, options=options)
    assert last.baseline.ref_name == "torch" and "gates do not use it" in last.baseline.notes[-1]
    assert target(gpu, frozen=True) == "liger"


def test_the_same_holds_for_a_bench_scripts_baselines(workspace):
    def archive(time_ms, **labels):
        (workspace / "time.json").write_text(json.dumps({"ms": time_ms}))
        return import_baseline("demo", workspace / "time.json", force=True, options=options, **labels).baseline

    options = Options(workspace=workspace)
    archive(2)
    assert "slower" not in archive(9, shape="other").notes[-1]
    slower = archive(3)
    assert "50.0% slower" in slower.notes[-1]
    unaware = replace(slower, ms=4, created="2099-01-01T00:00:00+00:00", earlier_records=[])
    store.write(Workspace(workspace).operator("demo"), unaware)
    assert [each.baseline.ms for each in list_baselines("demo", options=options)] == [3, 9, 2, 4]


APPROXIMATE = {
    "filtered": "def run(gate, up):\n    return gate * gate.sigmoid() * up * 1.01\n",
    "overflows": "def run(gate, up):\n    return gate * up / 0\n",
    "crashes": "import os\nos.abort()\n",
}


def test_approximate_references_are_listed_with_their_error_and_stop_nothing(workspace, card, capsys):
    tables = 'outputs = ["out"]\ntrusted = "torch"\n[references.torch]\nenvironment = ["SWITCH", "UNSET"]\n'
    tables += '[workloads.tiny]\ndevice = "cpu"\nparams = { rows = 8, width = 64, spread = 1.0 }\n'
    for name, text in APPROXIMATE.items():
        (card / "references" / f"{name}.py").write_text(text)
        tables += f"[references.{name}]\napproximate = true\n"
    (card / "card.toml").write_text(tables)
    slow = "import time\ndef run(gate, up):\n    time.sleep(0.005)\n    return gate * gate.sigmoid() * up\n"
    (card / "references" / "torch.py").write_text(slow)

    record = forge(workspace, "swiglu", "baseline", "--repeat", 1, "--json", expect=0, SWITCH="on").json
    (listed,) = record["approximate"]
    assert (record["ref_name"], [each["reference"] for each in record["readings"]]) == ("torch", ["torch"])
    assert listed["reading"]["reference"] == "filtered" and listed["reading"]["windows"]["call"] < record["ms"]
    assert (listed["error"]["measure"], listed["error"]["error"]) == ("tensor", pytest.approx(0.01, rel=0.01))
    assert {each["reference"] for each in record["unavailable"]} == {"overflows", "crashes"}
    assert record["environment"]["references"]["torch"].startswith("SWITCH=on, file ")

    options = Options(workspace=workspace)
    print_baselines("swiglu", list_baselines("swiglu", options=options), [])
    assert "1.0e-02" in capsys.readouterr().out
    with pytest.raises(UsageError, match="cannot be the target"):
        measure_baseline("swiglu", references=["filtered"], force=True, options=options)
    planned = plan_nightly(ops=["swiglu"], options=options)
    assert [each.candidate for each in planned.gates if each.status != "skipped"] == ["torch"]


@pytest.mark.slow
def test_an_optional_reference_that_runs_out_of_time_is_not_left_out(workspace, card):
    (card / "references" / "slow.py").write_text("import time\ndef run(gate, up):\n    time.sleep(100)\n")
    with (card / "card.toml").open("a") as file:
        file.write("[references.slow]\noptional = true\n")
    done = forge(workspace, "swiglu", "baseline", "--repeat", 1, "--ref", "slow", "--timeout", 12, expect=4)
    assert "The reference slow did not finish" in done.err and "raise --timeout" in done.err
    assert not list(card.glob("baselines/*.json"))


def test_an_optional_reference_that_is_wrong_or_crashes_stops_nothing_and_is_not_tried_again(workspace, card):
    tables = 'outputs = ["out"]\ntrusted = "torch"\n'
    tables += '[workloads.tiny]\ndevice = "cpu"\nparams = { rows = 8, width = 64, spread = 1.0 }\n'
    for name in ("filtered", "crashes"):
        (card / "references" / f"{name}.py").write_text(APPROXIMATE[name])
        tables += f"[references.{name}]\noptional = true\n"
    (card / "card.toml").write_text(tables)
    record = forge(workspace, "swiglu", "baseline", "--repeat", 1, "--json", expect=0).json
    reasons = {each["reference"]: each["reason"] for each in record["unavailable"] if each["wrong"]}
    assert reasons["filtered"].startswith("It is incorrect on tiny") and reasons["crashes"].startswith("It crashed")
    assert [each["reference"] for each in record["readings"]] == ["torch"]

    options = Options(workspace=workspace)
    assert list_baselines("swiglu", options=options)[0].differences == []
    with pytest.raises(RefusedError):
        measure_baseline("swiglu", options=options)
    planned = plan_nightly(ops=["swiglu"], options=options)
    assert [each.candidate for each in planned.gates if each.status != "skipped"] == ["torch"]
    shutil.copy(card / "references" / "torch.py", card / "references" / "filtered.py")
    assert "filtered" in list_baselines("swiglu", options=options)[0].differences[0]


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("approximate = true", "sets the tolerance"),
        ("optional = true", "sets the tolerance"),
        ('environment = ["IMPL=cutile"]', "List only the names"),
    ],
)
def test_a_mistake_in_a_references_table_is_named(workspace, card, line, says):
    with (card / "card.toml").open("a") as file:
        file.write(f"[references.torch]\n{line}\n")
    with pytest.raises(UsageError, match=says):
        Card(Workspace(workspace).operator("swiglu"))


def test_each_variant_of_a_reference_is_measured_and_the_fastest_is_the_target(workspace, card):
    (card / "references" / "torch.py").write_text(
        "import time\ndef run(gate, up, wait=0.01):\n    time.sleep(wait)\n    return gate * gate.sigmoid() * up\n"
    )
    tables = (
        'outputs = ["out"]\ntrusted = "torch"\n'
        '[workloads.tiny]\ndevice = "cpu"\nparams = { rows = 8, width = 64, spread = 1.0 }\n'
        "[references.torch.variants]\neager = { wait = %s }\n"
    )
    (card / "card.toml").write_text(tables % 0)
    record = forge(workspace, "swiglu", "baseline", "--repeat", 1, "--json", expect=0).json
    assert record["ref_name"] == "torch.eager"
    assert {each["reference"] for each in record["readings"]} == {"torch", "torch.eager"}

    (card / "card.toml").write_text(tables % 0.001)
    (listed,) = list_baselines("swiglu", options=Options(workspace=workspace))
    assert len(listed.differences) == 1 and "torch.eager" in listed.differences[0]
