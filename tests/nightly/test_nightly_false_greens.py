"""Nights that have not shown a kernel to be right and fast, and so must not be green."""

import json
import os
import shutil
import sys
from pathlib import Path

import msgspec
import pytest
from mock_gpu import MockGpu
from support import ROOT, forge

from forgekernel import UsageError, accept_slowdown, load_trends, merge_history
from forgekernel.history import nights, store
from forgekernel.report.history import print_history
from forgekernel.report.night import print_night
from forgekernel.report.overview import overview
from forgekernel.report.page import render


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    return MockGpu(tmp_path / "home", monkeypatch)


def targets(night):
    return {each.setting.reference for each in night.gates[0].points}


def headline(gpu):
    return overview(None, load_trends(workspace=gpu.root)).headline.word


@pytest.mark.parametrize("forgotten", ["nothing", "history", "operators/swiglu/baselines"])
def test_an_uninstalled_target_is_an_error_until_it_is_restored(gpu, forgotten):
    """A fresh checkout has history but no baselines, and a first night may have baselines but no history."""
    assert gpu.night().exit_code == 0
    gpu.installed = {}
    for _ in range(2):
        shutil.rmtree(gpu.root / forgotten, ignore_errors=True)
        night = gpu.night()
        assert (night.exit_code, night.findings) == (4, [])
        assert night.gates[0].reasons[0].startswith("liger was the target of big, small")
    gpu.installed = {"liger_kernel": "0.8"}
    night = gpu.night()
    assert (night.exit_code, targets(night)) == (0, {"liger"})


def test_an_accepted_loss_holds_until_the_target_is_back(gpu, capsys):
    gpu.night()
    gpu.installed = {}
    gpu.night()
    done = forge(gpu.root, "swiglu", "accept", "liger", "--workload", "big", "--reason", "licence", expect=0)
    assert "liger is no longer the target of big" in done.out
    assert [each.workload for each in gpu.night().gates[0].lost_targets] == ["small"]
    assert [each.lost_target for each in accept_slowdown("swiglu", reason="licence", workspace=gpu.root)] == ["liger"]
    with pytest.raises(UsageError, match="nothing to accept"):
        accept_slowdown("swiglu", reason="again", workspace=gpu.root)

    print_night(night := gpu.night(), "out")
    assert (night.exit_code, targets(night)) == (0, {"torch"})
    shown = capsys.readouterr().out
    assert "The target of swiglu changed from liger to torch, which takes 100.0% longer" in shown
    assert "The only target is eager PyTorch" in shown and "were not tried" in shown
    assert "`torch` **is the new target" in (gpu.root / "out" / "summary.md").read_text()

    gpu.installed = {"liger_kernel": "0.8"}
    assert gpu.night().exit_code == 0
    gpu.installed = {}
    assert gpu.night().exit_code == 4


@pytest.mark.parametrize("where", [None, "big"])
def test_a_target_that_failed_once_is_tried_again_on_the_next_night(gpu, where):
    gpu.night()
    gpu.torch, gpu.raises = "2.12", {"liger": where}
    assert gpu.night().exit_code == 4
    gpu.raises = {}
    night = gpu.night()
    assert (night.exit_code, targets(night)) == (0, {"liger"})


def test_a_night_tries_a_reference_that_raised_once_for_all_its_gates(gpu):
    gpu.list_gates("k.py", "other.py")
    gpu.raises = {"liger": "big"}
    gpu.baseline()
    assert gpu.night().exit_code == 0
    assert [each.task for each in gpu.requests] == ["measure", "measure", "trial", "trial"]
    gpu.raises = {}
    assert targets(gpu.night()) == {"liger"}


def test_a_target_that_is_deleted_is_lost_and_one_that_is_overtaken_or_left_out_is_not(gpu):
    gpu.night()
    gpu.add_reference("flash", 1.5)
    assert targets(gpu.night()) == {"flash"}
    gpu.installed = {}
    assert gpu.night().exit_code == 0
    gpu.baseline(references=["torch"], force=True)
    assert gpu.night().exit_code == 0
    gpu.baseline(force=True)
    gpu.night()
    (gpu.card / "references" / "flash.py").unlink()
    assert gpu.night().exit_code == 4


def test_a_lost_target_hides_no_regression_and_a_red_night_does_not_forget_it(gpu):
    gpu.night()
    gpu.torch, gpu.raises, gpu.ms["k.py"] = "2.12", {"liger": "big"}, 3.0
    night = gpu.night()
    assert (night.exit_code, {each.key.workload for each in night.findings if each.red}) == (1, {"small"})
    gpu.outcomes = ["incorrect"] * 2
    assert gpu.night().exit_code == 1
    gpu.ms["k.py"] = 1.0
    shutil.rmtree(gpu.card / "baselines")
    assert gpu.night().exit_code == 4


def test_a_night_says_that_its_baseline_is_slower_than_another(gpu):
    gpu.baseline()
    gpu.ms["liger"] = 5.0
    gpu.baseline(force=True)
    gpu.night()
    assert "swiglu: The baseline of big is 100.0% slower" in (gpu.root / "out" / "summary.md").read_text()


def test_a_night_in_which_nothing_passed_is_not_green(gpu):
    gpu.noisy = {"k.py"}
    night = gpu.night()
    assert (night.exit_code, night.passed, night.gates[0].status) == (4, False, "inconclusive")
    assert "Error: No gate passed" in (gpu.root / "out" / "summary.md").read_text()
    assert 'errors="1"' in (gpu.root / "out" / "junit.xml").read_text()
    assert headline(gpu) == "Error"


def test_a_gate_that_is_inconclusive_three_nights_running_is_an_error(gpu):
    gpu.list_gates("k.py", "other.py")
    gpu.noisy = {"other.py"}
    done = [gpu.night() for _ in range(4)]
    assert [each.exit_code for each in done] == [0, 0, 4, 4]
    assert "3 nights running" in done[2].gates[1].reasons[0]
    gpu.noisy = set()
    assert gpu.night().exit_code == 0
    gpu.noisy = {"other.py"}
    assert gpu.night().exit_code == 0


@pytest.mark.parametrize("repeat", ["right", "segfault", "lost"])
def test_a_wrong_answer_that_was_seen_once_is_red(gpu, repeat):
    gpu.outcomes = ["incorrect", repeat]
    night = gpu.night()
    assert (night.exit_code, headline(gpu)) == (1, "Red")
    for each in night.findings:
        assert "out is off" in each.sentence and ("race" in each.sentence) == (repeat == "right")
    assert [each.problem for each in night.findings] == ["wrong"] * 2


def test_a_crash_is_not_hidden_by_a_retry_or_by_resuming(gpu):
    gpu.list_gates("k.py", "other.py")
    gpu.outcomes = ["segfault", "segfault", "right", "interrupt"]
    with pytest.raises(KeyboardInterrupt):
        gpu.night()
    night = gpu.night()
    assert (night.resumed, night.exit_code, [each.status for each in night.gates]) == (True, 4, ["error"] * 2)
    assert all("Segmentation fault" in each.reasons[0] and each.traceback for each in night.gates)


def interrupt_after_a_pass(gpu):
    gpu.outcomes = ["right", "interrupt"]
    with pytest.raises(KeyboardInterrupt):
        gpu.night()
    assert json.loads((gpu.root / "out" / "results.json").read_text())["gates"][0]["status"] == "passed"


@pytest.mark.parametrize(
    ("text", "changed"),
    [
        ("from lib.maths import run", "home/lib/maths.py"),
        ("run = __import__('lib.' + 'maths').maths.run", "home/lib/maths.py"),
        ("load(['csrc/add.cu'])", "home/csrc/add.cu"),
        ("from ignored import run", "home/ignored/inner/maths.py"),
        ("import relay", "elsewhere/library/maths.py"),
        ("import installed", "site-packages/installed/__init__.py"),
    ],
)
def test_a_night_is_not_resumed_after_a_change_to_what_a_kernel_imports(gpu, tmp_path, monkeypatch, text, changed):
    gpu.list_gates("kernels/k.py", "other.py")
    (gpu.root / "kernels" / "k.py").write_text(text)
    (gpu.root / "kernels" / "relay.py").write_text("def run(): from library import maths")
    (gpu.root / ".gitignore").write_text("ignored/")
    (file := tmp_path / changed).parent.mkdir(parents=True)
    file.write_text("right")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "elsewhere"))
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    interrupt_after_a_pass(gpu)
    file.write_text("wrong")
    gpu.outcomes = ["incorrect", "right", "incorrect"]
    night = gpu.night()
    assert (night.resumed, night.gates[0].status) == (False, "red")


@pytest.mark.parametrize(("torch", "kept"), [("2.11", True), ("2.12", False)])
def test_a_resumed_night_keeps_a_pass_only_while_the_machine_is_the_same(gpu, torch, kept):
    gpu.list_gates("k.py", "other.py")
    interrupt_after_a_pass(gpu)
    assert headline(gpu) == "Unfinished"
    gpu.torch, sent = torch, len(gpu.requests)
    night = gpu.night()
    assert (night.resumed, night.exit_code, headline(gpu)) == (True, 0, "Green")
    assert [each.task for each in gpu.requests[sent:]].count("trial") == (1 if kept else 2)


@pytest.mark.parametrize("has_git", [True, False])
def test_a_night_does_not_read_an_environment_that_a_kernel_names(gpu, monkeypatch, has_git):
    (gpu.root / "k.py").write_text("# Activate env first.\nimport env\n")
    for name in ("pyvenv.cfg", "include/big.h", "lib/site-packages/big.py"):
        (gpu.root / "env" / name).parent.mkdir(parents=True, exist_ok=True)
        (gpu.root / "env" / name).touch()
    opened, open_file = [], Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, *more, **named: opened.append(path) or open_file(path, *more, **named)
    )
    monkeypatch.setenv("PATH", os.environ["PATH"] if has_git else str(Path(sys.executable).parent))
    assert gpu.night().exit_code == 0
    assert gpu.root / "k.py" in opened and not [each for each in opened if gpu.root / "env" in each.parents]


@pytest.mark.parametrize("target", ["itself", "unmounted"])
@pytest.mark.parametrize(
    "name", ["history", "history/swiglu", "history/nights", "operators/swiglu/baselines", "operators/swiglu/references"]
)
def test_a_folder_that_cannot_be_listed_is_not_read_as_empty(gpu, name, target):
    """Permissions do not bind root, so a link stands in for them."""
    (folder := gpu.root / name).parent.mkdir(exist_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    folder.symlink_to(folder.name if target == "itself" else target)
    night = gpu.night()
    assert night.exit_code == 4
    assert night.gates[0].reasons[0].startswith(f"Cannot list {folder}")


def test_a_night_that_measures_nothing_leaves_a_record(gpu, tmp_path, capsys):
    gpu.night()
    assert headline(gpu) == "Green"
    gpu.outcomes = ["lost"]
    night = gpu.night()
    trends = load_trends("swiglu", workspace=gpu.root)
    assert [(each.status, each.exit_code) for each in trends.nights] == [("green", 0), ("error", 4)]
    assert (trends.nights[1].run, headline(gpu)) == (night.id, "Error")
    print_history("swiglu", trends)
    assert "k.py, error. The node died." in capsys.readouterr().out
    assert "The node died." in render(None, trends)

    (tmp_path / "other").mkdir()
    merged = [merge_history(gpu.root, workspace=tmp_path / "other") for _ in range(2)]
    assert (merged[1].added, merged[1].known) == (0, merged[0].added)
    assert load_trends(workspace=tmp_path / "other").nights == trends.nights
    gpu.night()
    assert headline(gpu) == "Green"


def test_a_night_that_cannot_start_leaves_a_record(workspace):
    forge(workspace, "nightly", "--out", "out", "--backend", "gone", expect=2)
    (record,) = nights.read(workspace / "history")
    assert (record.status, record.exit_code) == ("error", 2) and "no backend 'gone'" in record.notes[0]


def test_only_a_later_night_of_the_same_gates_clears_a_failed_one():
    (sample,) = nights.read(ROOT / "tests" / "formats" / "history-1-nights")

    def is_shown(**later):
        night = msgspec.structs.replace(sample, run="later", **later)
        return sample.run in [each.run for each in nights.latest([sample, night])]

    assert not is_shown() and not is_shown(ops=["swiglu"]) and not is_shown(backend="far", created="2099-01-01T00:00Z")
    assert is_shown(ops=["rope"]) and is_shown(backend="far") and is_shown(gates=[])


def test_the_first_format_of_a_nights_record_opens_whole_and_a_damaged_one_is_named(tmp_path):
    shutil.copytree(ROOT / "tests" / "formats" / "history-1-nights", tmp_path / "history")
    (file,) = tmp_path.glob("history/nights/*.json")
    trends = load_trends(workspace=tmp_path)
    stored = json.loads(file.read_text())
    assert msgspec.to_builtins(trends.nights) == [stored]
    assert [each.lost_target for each in store.read(tmp_path / "history", ["swiglu"], 1).acceptances] == ["liger"]
    for change, message in [({"created": "today"}, "not the record of a night"), ({"schema_version": 2}, "Upgrade")]:
        file.write_text(json.dumps(stored | change))
        with pytest.raises(UsageError, match=message):
            load_trends(workspace=tmp_path)
