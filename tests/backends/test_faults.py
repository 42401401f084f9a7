"""What can go wrong with a job, on every kind of backend. No fault may cost a record or leave a process."""

import contextlib
import shutil
import signal
import subprocess

import pytest
from servers import kill, lives, until
from sites import finished
from support import ROOT, records

from forgekernel.submit import ShellJob
from forgekernel.worker.supervisor import processes


def assert_no_daemon(site):
    assert site.noted("daemons")
    assert not any(map(lives, site.noted("daemons")))


def hangups_count():
    """Under nohup a client inherits the signal as ignored."""
    return signal.getsignal(signal.SIGHUP) != signal.SIG_IGN


def test_a_timeout_ends_a_process_that_left_the_session(site):
    assert site.baseline(site.holding(), "--timeout", 1, expect=4).json["failure_kind"] == "timeout"
    assert_no_daemon(site)
    assert (len(site.noted("starts")), records(site.root)) == (1, [])


def test_an_interrupt_ends_every_process(site):
    client = site.start_baseline(site.holding())
    site.started()
    client.send_signal(signal.SIGTERM)
    finished(client, 130)
    assert_no_daemon(site)
    assert site.last_job()["state"] == "cancelled"


def test_a_job_whose_supervisor_is_killed_is_sent_again(site):
    client = site.start_baseline(site.holding())
    kill(site.started())
    site.started(2)
    assert not lives(site.noted("daemons")[0])
    site.release()
    record = finished(client, 0).json
    assert (record["ms"], record["runs"][0]["attempts"], len(records(site.root))) == (2, 2, 1)
    assert [each["failure_kind"] for each in site.jobs()["jobs"][-2:]] == ["lost", None]


def test_a_job_that_is_lost_every_time_is_given_up_and_cleared_away(local):
    both = "$PPID $(cut -d ' ' -f 4 /proc/$PPID/stat)"
    script = f"echo $$ >> {local.path('daemons')}; kill -STOP {both}; kill -KILL {both}; exec sleep 600"
    report = local.baseline(script, expect=4).json
    assert (report["failure_kind"], len(local.noted("daemons"))) == ("lost", 3)
    assert_no_daemon(local)


def test_a_killed_worker_is_not_blamed_on_the_kernel(ssh):
    card = shutil.copytree(ROOT / "card_template", ssh.root / "operators" / "swiglu")
    starts = ssh.outside / "starts"
    (ssh.root / "kernel.py").write_text(
        f"import os, time\nprint(os.getpid(), file=open({str(starts)!r}, 'a'), flush=True)\n"
        f"while not os.path.exists({str(ssh.outside / 'go')!r}): time.sleep(0.05)\n"
        + (card / "references" / "torch.py").read_text()
    )
    client = ssh.start("swiglu", "check", "kernel.py", "--seed", 987654321)
    until(lambda: ssh.noted("starts"))
    assert not [file for file in ssh.remote.glob("jobs/*/*") if b"987654321" in file.read_bytes()]
    commands = processes.commands()
    kill(next(pid for pid in ssh.processes() if "coordinator.main" in commands.get(pid, ())))
    until(lambda: not lives(ssh.noted("starts")[0]))
    ssh.release()
    assert finished(client, 0).json["verdict"] == "correct"
    assert [each["failure_kind"] for each in ssh.jobs()["jobs"]] == ["lost", None]


def test_the_result_of_a_killed_client_is_collected_and_archived_once(site):
    client = site.start_baseline(site.holding(), "--repeat", 2)
    site.started()
    job = site.last_job()
    assert (job["state"], job["attended"]) == ("running", True)
    assert "still running" in site.jobs("collect", job["id"], expect=3)["error"]
    client.send_signal(signal.SIGHUP if site.kind == "local" and hangups_count() else signal.SIGKILL)
    client.wait()
    site.release()
    until(lambda: site.last_job()["state"] == "done")
    assert (site.last_job()["collected"], records(site.root)) == (False, [])
    record = site.jobs("collect", job["id"])
    assert (record["samples_ms"], record["runs"][0]["job"]) == ([2, 2], job["id"])
    assert site.jobs("collect", job["id"]) == record
    assert (len(site.noted("starts")), len(records(site.root))) == (2, 1)


def test_a_cancelled_job_ends_its_command_and_stays_cancelled(site):
    second_holds = f"if [ -e {site.path('one')} ]; then {site.holding()}; else touch {site.path('one')}; echo 2 ms; fi"
    client = site.start_baseline(second_holds, "--repeat", 3)
    site.started()
    job = site.last_job()["id"]
    assert site.jobs("cancel", job)["jobs"][0]["state"] == "cancelled"
    assert_no_daemon(site)
    assert finished(client, 4).json["failure_kind"] == "cancelled"
    assert site.jobs("collect", job, expect=4)["failure_kind"] == "cancelled"
    assert (len(site.noted("starts")), records(site.root)) == (1, [])


@contextlib.contextmanager
def small_disk(folder):
    folder.mkdir(parents=True, exist_ok=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    with contextlib.suppress(OSError):
        (folder / "filler").write_bytes(bytes(5 << 20))


def test_a_full_disk_gives_no_shortened_number(site):
    with small_disk(site.remote if site.kind == "ssh" else site.root / ".forge") as disk:
        client = site.start_baseline(site.holding("echo 1 ms; head -c 100000 /dev/zero; echo 25 ms"))
        site.started()
        fill(disk)
        site.release()
        assert finished(client, 4).json["failure_kind"] == "disk_full"
        fill(disk)
        assert site.baseline("echo 2 ms", expect=4).json["failure_kind"] == "disk_full"
        assert records(site.root) == []
        (disk / "filler").unlink()
        assert site.baseline("echo 2 ms").json["ms"] == 2


def test_a_reading_that_a_full_archive_refused_is_collected_later(local):
    with small_disk(local.root / "operators" / "demo" / "baselines") as disk:
        fill(disk)
        error = local.baseline("echo >> ran; echo 2 ms", expect=2).json["error"]
        assert f"forge jobs collect {local.last_job()['id']}" in error
        (disk / "filler").unlink()
        assert list(disk.iterdir()) == []
        assert local.jobs("collect", local.last_job()["id"])["ms"] == 2
        assert ((local.root / "ran").read_text(), len(records(local.root))) == ("\n", 1)


@pytest.mark.parametrize(
    ("script", "kind"),
    [
        ("yes", "too_much_output"),
        ("yes | head -c 9000000; echo last words; exit 1", "failed"),
        ("yes | head -c 9000000 >&2; echo 2 ms", None),
    ],
)
def test_runaway_output_does_not_stay_on_disk(local, script, kind):
    outcome = local.backend().run(ShellJob({"first": "echo 1 ms", "second": script}, 60), lambda stage: None)
    assert (outcome.kind, outcome.parts["first"].stdout) == (kind, b"1 ms\n")
    assert outcome.stdout.endswith({"failed": b"y\nlast words\n", None: b"2 ms\n"}.get(kind, b""))
    assert sum(file.stat().st_size for file in local.root.rglob("*")) < 2 << 20
    assert "[forge left out" in "".join(local.jobs("log", outcome.job_id)["logs"].values())


@pytest.mark.slow
def test_the_log_of_a_process_that_keeps_printing_is_cut_while_it_runs(local):
    log = '.forge/host/jobs/"$FORGE_JOB"/runner-0.log'
    script = f"yes | head -c 9000000 > {log}; until [ $(du -k {log} | cut -f1) -lt 2000 ]; do sleep 0.1; done"
    assert local.backend().run(ShellJob(script, 20), lambda stage: None).failure is None
    (kept,) = local.root.rglob("runner-0.log")
    assert kept.read_bytes().splitlines()[1:] == [b"y"] * ((1 << 19) - 1)
