"""`forge list` and `forge new`."""

import shlex
import shutil

import pytest
from support import ROOT, forge

from forgekernel import UsageError, cli
from forgekernel.workflows import scaffold


def test_a_new_card_passes_the_check_that_it_prints(tmp_path):
    (tmp_path / "forge.toml").touch()
    (here := tmp_path / "my notes").mkdir()
    made = forge(here, "new", "my_op", "--json", expect=0).json
    assert (made["schema_version"], made["folder"]) == (1, str(tmp_path / "operators" / "my_op"))
    assert "forge my_op watch ../operators/my_op/candidates/example.py" in made["next_commands"]
    assert forge(here, *shlex.split(made["next_commands"][0])[1:], "--json", expect=0).json["verdict"] == "correct"


@pytest.mark.parametrize("name", ["", "../up", "a/b", "_x", "1x", "a b", "é", "x\n", "x" * 65, "jobs", "attention"])
def test_a_bad_name_makes_nothing(tmp_path, name):
    with pytest.raises(UsageError, match=r"cannot name an operator|is a bundled operator"):
        scaffold.new_operator(name, workspace=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_no_command_can_name_an_operator(tmp_path):
    # Scripts may make operators with the names of the commands that came later.
    assert {*cli._COMMANDS, *cli.general.names()} - {*cli._NEWER} == scaffold.COMMAND_NAMES
    assert "is a command" in forge(tmp_path, "new", "list", "--json", expect=2).json["error"]


def test_new_keeps_baselines_and_never_overwrites(workspace):
    folder = workspace / "operators" / "demo"
    (folder / "baselines").mkdir()
    (folder / "baselines" / "kept.json").write_text("{}")
    assert "forge demo watch operators/demo/candidates/example.py" in forge(workspace, "new", "demo", expect=0).out
    (folder / "op.py").write_text("mine")
    assert "already holds" in forge(workspace, "new", "demo", expect=2).err
    assert ((folder / "op.py").read_text(), (folder / "baselines" / "kept.json").read_text()) == ("mine", "{}")


def test_a_copy_that_fails_leaves_nothing(tmp_path, monkeypatch):
    template = shutil.copytree(scaffold.TEMPLATE, tmp_path / "template", ignore=shutil.ignore_patterns("*.toml"))
    monkeypatch.setattr(scaffold, "TEMPLATE", template)
    with pytest.raises(UsageError, match="Cannot make"):
        scaffold.new_operator("mine", workspace=tmp_path)
    assert not (tmp_path / "operators").exists()


def test_new_works_from_the_layout_of_a_wheel(tmp_path):
    package = shutil.copytree(ROOT / "forgekernel", tmp_path / "site" / "forgekernel")
    (package / "bundled" / "operators").mkdir(parents=True)
    template = shutil.copytree(ROOT / "card_template", package / "bundled" / "card_template")
    (template / "op.py").write_text("# shipped")
    (template / "op.py").chmod(0o444)
    forge(tmp_path, "new", "mine", expect=0, PYTHONPATH=str(package.parent))
    copied = tmp_path / "operators" / "mine" / "op.py"
    assert copied.read_text() == "# shipped"
    assert copied.stat().st_mode & 0o200


def test_list_shows_every_operator_without_torch_and_despite_a_broken_one(workspace, card):
    (workspace / "trap" / "torch").mkdir(parents=True)
    (workspace / "trap" / "torch" / "__init__.py").write_text("raise SystemExit(9)")
    (workspace / "operators" / "broken" / "baselines").mkdir(parents=True)
    (workspace / "operators" / "broken" / "card.toml").write_text("[bold")
    (workspace / "operators" / "broken" / "baselines" / "cut.json").write_text("{")
    path = {"PYTHONPATH": f"{workspace / 'trap'}:{ROOT}"}
    listed = {each["name"]: each for each in forge(workspace, "list", "--json", expect=0, **path).json["operators"]}
    assert [(listed[name]["origin"], listed[name]["has_baseline"]) for name in ("attention", "swiglu", "broken")] == [
        ("bundled", True),
        ("workspace", False),
        ("workspace", None),
    ]
    assert [each["name"] for each in listed["swiglu"]["workloads"]] == ["n8k", "cpu-small"]
    assert (listed["swiglu"]["references"], listed["demo"]["has_card"]) == (["torch"], False)
    text = forge(workspace, "list", expect=0, **path).out
    assert all(words in text for words in ("NVIDIA H100", "fa3", "not valid TOML", "bench scripts only"))
