"""`forge jobs`, the heartbeat, and the files behind them."""

import hashlib
import os
import shutil
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from servers import until
from sites import finished
from support import command, environment, forge, gate_request

from forgekernel.submit import Outcome, ShellJob, WorkerJob, host, outcomes, specs
from forgekernel.worker.agent.mirror import Mirror
from forgekernel.worker.protocol.agent import JobState
from forgekernel.worker.protocol.gate import WatchRequest
from forgekernel.worker.protocol.jobs import Beat
from forgekernel.worker.supervisor.redaction import Redactor


def test_the_heartbeat_tells_a_busy_job_from_an_idle_one(local):
    spin = f"until [ -e {local.path('rest')} ]; do :; done"
    client = local.start_baseline(f"{spin}; {local.holding()}")
    job = until(lambda: next((job for job in local.jobs()["jobs"] if job["computing"]), None), pause_s=0.5)
    assert job["progress_age_s"] > 1.5 and job["progress_age_s"] > job["heartbeat_age_s"]
    (local.outside / "rest").touch()
    until(lambda: local.last_job()["computing"] is False, pause_s=1)
    assert job["id"] in forge(local.root, "jobs", expect=0).out
    local.release()
    finished(client, 0)


@pytest.mark.parametrize(
    ("now", "progress_at", "computing", "says"),
    [
        (300, 299, True, "compiling"),
        (300, 60, True, "compiling (alive and computing; last progress 240 s ago)"),
        (300, 60, False, "compiling (alive, CPU idle; last progress 240 s ago)"),
        (400, 60, True, "compiling (no heartbeat for 100 s)"),
    ],
)
def test_a_quiet_stage_says_whether_the_job_lives(now, progress_at, computing, says):
    beat = Beat(stage="compiling", at=300, progress_at=progress_at, computing=computing, waiting=False)
    assert outcomes.stage_of(JobState(now=now, heartbeat=beat)) == says


def test_a_frozen_supervisor_counts_as_lost(local, monkeypatch):
    monkeypatch.setattr(host, "SILENCE_S", 3)
    once = f"[ -e frozen ] || {{ touch frozen; kill -STOP $PPID; {local.holding()}; }}; echo done"
    outcome = local.backend().run(ShellJob(once, 60), lambda stage: None)
    assert (outcome.stdout, outcome.attempts) == (b"done\n", 2)


def test_a_log_is_followed_to_the_jobs_end(ssh):
    client = ssh.start_baseline(f"echo early; {ssh.holding('echo late >&2; echo 2 ms')}")
    ssh.started()
    arguments = command("jobs", "log", "--follow", ssh.last_job()["id"])
    with subprocess.Popen(arguments, cwd=ssh.root, env=environment(), stdout=subprocess.PIPE, text=True) as follower:
        assert [follower.stdout.readline() for _ in range(2)] == ["running\n", "early\n"]
        ssh.release()
        assert sorted(follower.stdout) == ["2 ms\n", "late\n"]
    assert follower.returncode == finished(client, 0).code


def test_old_jobs_are_pruned_and_running_ones_are_not(ssh):
    old = ssh.baseline("echo 2 ms").json["job"]
    long_ago = time.time() - 15 * 86400
    for path in (*(ssh.root / ".forge" / "jobs").iterdir(), ssh.remote / "jobs" / old):
        os.utime(path, (long_ago, long_ago))
    recent = ssh.baseline("echo 2 ms", "--force").json["job"]
    assert [each["id"] for each in ssh.jobs()["jobs"]] == os.listdir(ssh.remote / "jobs") == [recent]  # noqa: PTH208
    client = ssh.start_baseline(ssh.holding(), "--force")
    ssh.started()
    assert (ssh.jobs("prune")["removed"], ssh.jobs("prune", "--days", 0)["removed"]) == ([], [recent])
    assert not (ssh.remote / "jobs" / recent).exists()
    ssh.release()
    finished(client, 0)


def test_a_job_that_stays_ends_when_its_client_falls_silent(local, monkeypatch):
    (python := local.outside / "python").write_text("#!/bin/sh\nexec sleep 600\n")
    python.chmod(0o755)
    backend = local.backend()
    backend.validate()
    backend._host.config = replace(backend._host.config, python=str(python))
    monkeypatch.setattr(specs, "LEASE_S", 1.5)
    monkeypatch.setenv("FORGE_KEEP_WARM_S", "0")
    with backend.converse(WorkerJob(gate_request("kernel.py", WatchRequest), 0.1), lambda stage: None) as conversation:
        time.sleep(2.5)
        assert conversation.receive(0) is None
        conversation.__exit__()
        until(lambda: not local.processes())
        ended = conversation.receive(5)
    assert isinstance(ended, Outcome) and "heard nothing from its client" in ended.failure


@pytest.mark.parametrize(
    ("table", "arguments", "says"),
    [
        ("", "jobs cancel nope", "names no job"),
        ("", "jobs log ../x", "names no job"),
        ("", "jobs --backend nope", "no backend 'nope'"),
        ("", "jobs prune --days -1", "0 or more"),
        ("", "jobs --all prune", "--all has no meaning"),
        ('kind = "ssh"', "", "host ="),
        ('kind = "ssh"\nhost = "-oProxyCommand=false"', "", "host ="),
        ('kind = "ssh"\nhost = "127.0.0.1"\nssh_options = ["-o", "NoSuchOption=1"]', "", "ssh does not accept"),
        ('kind = "ssh"\nhost = "127.0.0.1"\npartition = "a"', "", "`partition` has no meaning"),
        ('kind = "slurm"\ngpus = "many"', "", "`gpus` cannot be"),
        ('kind = "slurm"\naccount = "a\\nb"', "", "one line"),
        ('kind = "slurm"\nenv = ["CUDA_VISIBLE_DEVICES"]', "", "Slurm chooses the GPU"),
        ('kind = "local"\nenv = ["A=b"]', "", "`env` cannot have 'A'"),
    ],
)
def test_mistakes_are_named(workspace, table, arguments, says):
    (workspace / "forge.toml").write_text(f"[backends.b]\n{table}" if table else "")
    arguments = arguments or "demo baseline --ref-cmd true --backend b"
    assert says in forge(workspace, *arguments.split(), expect=2).err


@given(st.lists(st.sampled_from([b"ab", b"abab", b"c", b"abc", b"x"]), max_size=14))
def test_a_value_is_hidden_however_the_stream_is_cut(pieces):
    redactor, written, held = Redactor({"A": "ababab", "B": "abababc", "SHORT": "x"}), b"", b""
    for piece in pieces:
        ready, held = redactor.hide_so_far(held + piece)
        written += ready
    written += redactor.hide(held)
    assert b"ababab" not in written
    assert redactor.restore(written) == b"".join(pieces)


def test_a_mirror_never_writes_through_a_link(tmp_path):
    (own := tmp_path / "own").mkdir()
    (own / "file").write_text("mine")
    mirror, digest = Mirror(tmp_path, lambda job: True), hashlib.sha256(b"sent").hexdigest()
    manifest = {"a/file": ["file", digest]}
    assert mirror.missing(manifest) == [digest]
    mirror.put("job", digest, 0, b"torn", True)
    assert mirror.missing(manifest) == [digest]
    mirror.put("job", digest, 0, b"sent", True)
    tree = mirror.lay_out("client", "job", manifest, False)
    shutil.rmtree(tree / "a")
    (tree / "a").symlink_to(own)
    mirror.lay_out("client", "next", manifest, False)
    assert ((own / "file").read_text(), (tree / "a" / "file").read_text()) == ("mine", "sent")
