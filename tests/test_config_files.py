"""The files that people type: --from-json, card.toml and forge.toml."""

import json

import pytest
from support import ROOT, forge, records

import forgekernel
from forgekernel.cards import Card
from forgekernel.workspace import Workspace

EVERY_KEY = ROOT / "tests" / "formats" / "from-json-1.json"


def imported(folder, content):
    (folder / "typed.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    options = forgekernel.Options(workspace=folder)
    return forgekernel.import_baseline("demo", folder / "typed.json", options=options).baseline


def test_every_key_of_an_imported_file_is_kept(workspace):
    given = json.loads(EVERY_KEY.read_text()) | {"op": "demo", "job": "77"}
    forge(workspace, "demo", "baseline", "--from-json", EVERY_KEY, "--job", "77", expect=0)
    shown = forge(workspace, "demo", "baseline", "--show", "--json", expect=0)
    assert {key: shown.json[key] for key in given} == given
    forge(workspace, "demo", "baseline", "--from-json", EVERY_KEY, expect=3)
    (workspace / "shown.json").write_text(shown.out)
    again = forge(workspace, "demo", "baseline", "--from-json", "shown.json", "--force", "--json", expect=0).json
    assert {key: again[key] for key in given} == given


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_any_usual_encoding_is_read(workspace, encoding):
    baseline = imported(workspace, '{\r\n"ms": 2.5,\r\n"ref_name": "µ-kernel"}\r\n'.encode(encoding))
    assert (baseline.ms, baseline.ref_name) == (2.5, "µ-kernel")


def test_a_python_dict_is_read(workspace):
    baseline = imported(workspace, "{'ms': 2.5, 'ms_device': 2.0, 'shape': None,}")
    assert (baseline.ms, baseline.device_window_basis) == (2.5, "plain_batch")


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ('{"ms": 1, "tflop": 3}', "Did you mean 'tflops'"),
        ('{"ms": 1, "ncu": {"regs_per_tread": 3}}', "Did you mean 'regs_per_thread'"),
        ('{"ms": 1, "kernels": [{"name": "k", "launchs": 3}]}', "Did you mean 'launches'"),
        ('{"tflops": 3}', "missing required field `ms`"),
        ('{"ms": NaN}', "`ms` is nan"),
        ('{"ms": 1e999}', "`ms` is inf"),
        ('{"ms": 0}', "> 0.*`ms`"),
        ('{"ms": true}', "got `bool`"),
        ('{"ms": "2,5"}', "got `str`"),
        ('{"ms": 2,5}', "not valid JSON"),
        ('{"ms": 1, "ms": 2}', "'ms' twice"),
        ("{'ms': 1, 'ms': 2}", "'ms' twice"),
        ('{"ms": 1, "shape": "\\ud800"}', "not valid text"),
        ('{"ms": 1, "schema_version": 2}', "Upgrade forge"),
        ('{"ms": 1, "n_workloads": 3, "workloads": ["a"]}', "n_workloads is 3"),
        ("[1]", "one JSON object"),
        ("", "not valid JSON"),
        pytest.param("[" * 100_000, "nests deeper", id="deep"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(workspace, content, says):
    with pytest.raises(forgekernel.UsageError, match=says):
        imported(workspace, content)
    assert records(workspace) == []


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("differentiable", "diferentiable", "Did you mean 'differentiable'"),
        ('device = "cpu"', 'devise = "cpu"', "workloads.cpu-small.devise.*Did you mean 'device'"),
        ('device = "cpu"', 'dtype = "bf16"', "cpu-small.dtype` cannot be 'bf16'. Choose from: bfloat16"),
        ('trusted = "torch"', 'trusted = "troch"', "Did you mean 'torch'"),
        ("spread = 50.0", "sprad = 50.0", "would never run. Did you mean 'spread'"),
        ("[defaults]", "[gate]\nmin_speedup = nan\n[defaults]", "gate.min_speedup` is nan"),
        ("[defaults]", "[[gate.ncu]]\nmetric = 'launches'\nmaxi = 1\n[defaults]", "Did you mean 'max'"),
        ("[defaults]", "[references.gone]\n[defaults]", "no file .*gone.py"),
        ("spread = 1.0", "spread = 2026-12-25", "date"),
        ("spread = 1.0", "spread = 1,0", "not valid TOML.*line"),
        ("schema_version = 1", "schema_version = 2", "Upgrade forge"),
    ],
)
def test_a_bad_card_is_refused_with_its_cause(workspace, card, old, new, says):
    text = (card / "card.toml").read_text()
    assert old in text
    (card / "card.toml").write_text(text.replace(old, new))
    with pytest.raises(forgekernel.UsageError, match=says):
        Card(Workspace(workspace).operator("swiglu"))


def test_the_local_configuration_overrides_key_by_key(workspace):
    (workspace / "forge.toml").write_text('[backends.mine]\nkind = "local"\nenv = {TIME = "1", UNIT = "ms"}\n')
    (workspace / "forge.local.toml").write_text('\ufeff[backends.mine.env]\r\nTIME = "7"\r\n')
    done = forge(workspace, "demo", "baseline", "--backend", "mine", "--ref-cmd", "echo $TIME $UNIT", "--json")
    assert (done.json["ms"], done.json["cluster"]) == (7, "mine")


def test_a_misspelt_configuration_key_gets_a_suggestion(workspace):
    (workspace / "forge.toml").write_text('[backends.box]\nkind = "ssh"\nhots = "gpu-box"\n')
    assert "Did you mean 'host'" in forge(workspace, "demo", "baseline", "--show", expect=2).err
