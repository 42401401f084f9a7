"""The same commands through every kind of backend."""

import contextlib
import json
import platform
import shutil
import sys
from pathlib import Path

import pytest
from servers import pids, until
from sites import finished
from support import ROOT, forge, records

import forgekernel

AWKWARD = "a 'b' \"c\" $(touch injected) `x` \\ ; é\n*"


def with_card(site):
    """With a candidate that lies outside the workspace and imports its neighbour."""
    card = shutil.copytree(ROOT / "card_template", site.root / "operators" / "swiglu")
    (folder := site.outside / "else where").mkdir()
    shutil.copy(card / "references" / "torch.py", folder / "helper.py")
    (folder / "my 'kernel'.py").write_text("from helper import run\n")
    return folder / "my 'kernel'.py"


@pytest.mark.parametrize("kind", ["ssh", *(pytest.param(each, marks=pytest.mark.slow) for each in ("local", "slurm"))])
def test_a_cards_baseline_and_a_gate_whose_client_is_killed(make_site, kind):
    site = make_site(kind)
    candidate = with_card(site)
    record = site.forge("swiglu", "baseline", "--repeat", 2 if site.kind == "slurm" else 1, expect=0).json
    assert (record["cluster"], record["environment"]["host"]) == ("there", platform.node())
    assert {(run["host"], run["contended"]) for run in record["runs"]} == {(platform.node(), False)}
    if site.kind == "slurm":
        assert [each["state"] for each in site.jobs()["jobs"]] == ["done"] * 3
        assert site.server.queue("%K").count("1"), "the runs did not go out as an array"

    client = site.start("swiglu", "gate", candidate, "--min-speedup", 0.001)
    until(lambda: site.last_job()["task"] == "trial", pause_s=0.5)
    job = until(lambda: (last := site.last_job())["state"] in ("running", "done") and last["id"])
    client.kill()
    client.wait()
    result = site.jobs("collect", job)
    assert (result["passed"], result["job"], result["host"]) == (True, job, platform.node())
    assert site.jobs("collect", job) == result
    assert "PASSED" in forge(site.root, "jobs", "collect", job[-6:], expect=0).out

    candidate.write_text("from helper import run  # edited\n")
    assert "has changed since it was sent" in site.jobs("collect", job, expect=3)["error"]
    assert [each["task"] for each in site.jobs()["jobs"]].count("trial") == len(records(site.root, "swiglu")) == 1


def test_a_scripts_baseline_and_gate(site):
    (site.root / "time's.txt").write_text("2 ms")
    assert site.baseline('cat "time\'s.txt"').json["ms"] == 2
    result = site.forge("demo", "gate", "--cmd", "echo 1 ms", expect=0).json
    assert (result["speedup"], result["host"]) == (2, platform.node())
    # Both sides of a pair are in one job, and in a queue so are the pairs of one look.
    assert [each["task"] for each in site.jobs()["jobs"]].count("shell") == (2 if site.kind == "slurm" else 4)


def test_a_failing_candidate_gets_no_second_try(local):
    local.baseline("echo 2 ms")
    flaky = "echo >> tries; [ $(wc -l < tries) -gt 1 ] && echo 1 ms"
    assert local.forge("demo", "gate", "--cmd", flaky, expect=4).json["failure_kind"] == "failed"
    assert (local.root / "tries").read_text() == "\n"


def test_values_arrive_as_text_and_are_written_nowhere(site):
    secret = f"s3cret {AWKWARD}"
    site.configure(env=["TOKEN"])
    script = site.holding(f'printf %s "$TOKEN" > {site.path("got")}; echo "$TOKEN" >&2; echo "$TOKEN"; echo 2 ms')
    script += f'; printf %s "$OTHER$LC_OTHER" > {site.path("unnamed")}'
    client = site.start_baseline(script, "--ref-name", AWKWARD, TOKEN=secret, OTHER="x", LC_OTHER="y")
    site.started()
    assert not [pid for pid in pids() if b"s3cret" in command_line(pid)]
    site.release()
    record = finished(client, 0).json
    assert (site.outside / "got").read_text() == secret
    assert (site.outside / "unnamed").read_text() == ("xy" if site.kind == "local" else "")
    assert (record["ref_name"], record["raw_stdout"]) == (AWKWARD, "<env:TOKEN>\n2 ms\n")
    assert site.jobs("log", record["job"])["logs"]["stderr"] == "<env:TOKEN>\n"
    written = [file for file in site.outside.rglob("*") if file.is_file() and b"s3cret" in file.read_bytes()]
    assert written == [site.outside / "got"]
    assert not list(site.outside.rglob("injected"))


def command_line(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return b""


@pytest.mark.slow
def test_eight_clients_share_a_workspace(site):
    clients = [site.start_baseline(f"echo {number} ms", "--force") for number in range(1, 9)]
    assert [finished(client, 0).json["ms"] for client in clients] == list(range(1, 9))
    assert sorted(json.loads(file.read_text())["ms"] for file in records(site.root)) == list(range(1, 9))
    assert {each["state"] for each in site.jobs()["jobs"]} == {"done"}


@pytest.mark.slow
def test_a_cache_is_made_there_and_brought_back_as_often_as_it_is_collected(make_site):
    site = make_site("ssh")
    with_card(site)
    site.forge("warmup", "swiglu", "--out", "warm.zip", "--no-verify", expect=0)
    made = (site.root / "warm.zip").read_bytes()
    site.jobs("collect", site.last_job()["id"])
    assert (site.root / "warm.zip").read_bytes() == made
    assert site.forge("warmup", "--load", "warm.zip", "--dry-run", expect=0).json["made_on"]["device"] == "cpu"


def test_a_dry_run_checks_the_backend_and_sends_no_job(site):
    site.forge("attention", "baseline", "--dry-run", expect=0)
    assert site.jobs()["jobs"] == []
    site.configure(**({"partition": "none"} if site.kind == "slurm" else {"python": "/no/python"}))
    error = site.forge("demo", "baseline", "--ref-cmd", "true", "--dry-run", expect=2).json["error"]
    assert ("partition" if site.kind == "slurm" else "/no/python") in error


@pytest.mark.parametrize("kind", ["ssh", pytest.param("slurm", marks=pytest.mark.slow)])
def test_watch_sees_a_save_of_a_neighbour(make_site, kind):
    site = make_site(kind)
    candidate = with_card(site)
    site.forge("swiglu", "baseline", "--repeat", 1, expect=0)
    options = forgekernel.Options(workspace=site.root, backend="there")
    with contextlib.closing(forgekernel.watch("swiglu", candidate, min_speedup=0.001, options=options)) as watch:
        first = next(state for state in watch if state.attempts).attempts[0].first
        candidate.with_name("helper.py").write_text("def run(**inputs):\n    raise KeyError('saved')\n")
        second = next(state for state in watch if len(state.attempts) > 1).attempts[1].first
    assert (first.passed, first.host, second.verdict) == (True, platform.node(), "error")
    assert f'"{candidate.with_name("helper.py")}", line 2' in second.traceback


@pytest.mark.parametrize("kind", ["ssh", pytest.param("slurm", marks=pytest.mark.slow)])
def test_a_package_is_sent_for_a_kernel_that_is_named_by_its_import_path(make_site, kind):
    site = make_site(kind)
    shutil.copytree(ROOT / "docs/getting-started/tutorial/mykernels", site.root / "src" / "mykernels")
    norm = site.root / "src/mykernels/statistics.py"
    norm.write_text(norm.read_text().replace(".mean(", ".sum("))
    result = site.forge("rms_norm", "check", "mykernels.norm:RMSNorm", "--json", expect=1).json
    assert result["mismatches"][0]["tensor"] == "out"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ssh", "slurm"])
def test_a_training_command_is_captured_and_gated_there(make_site, kind):
    site = make_site(kind)
    shutil.copytree(ROOT / "docs" / "examples" / "training", site.root, dirs_exist_ok=True)
    kernel = shutil.copy(ROOT / "tests" / "training" / "kernels.py", site.outside)
    rest = "--backend", "there", "--json", "--", sys.executable, "train.py"
    captured = forge(site.root, "capture", *rest, expect=0).json
    assert {"rms_norm", "attention"} <= {each["op"] for each in captured["sites"]}
    assert (site.root / "operators" / "rms_norm" / "card.toml").is_file()
    result = forge(site.root, "step", "--use", f"rms_norm={kernel}:norm", "--min-speedup", 0.01, *rest, expect=0).json
    assert result["checked"] == {"model.Norm.forward": 5}
    flags = "--workload", "captured*", "--backend", "there", "--json"
    scenarios = forge(site.root, "rms_norm", "check", f"{kernel}:norm_with_offset", *flags, expect=0).json["scenarios"]
    assert {each["name"]: each["outcome"] for each in scenarios}["values/captured"] == "right"
