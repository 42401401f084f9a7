"""The fork server stays between jobs, yet each job is as if it had imported torch by itself."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from backends.servers import lives, until
from support import command, environment, forge

from forgekernel.worker import persistent_server

# It ends the check at once, having written down what its process is like.
REPORTER = """
import json, os, sys
json.dump(
    {"server": sys.server, "word": sys.word, "cwd": os.getcwd(), "env": dict(os.environ), "nice": os.nice(0)},
    open("seen.json", "w"),
)
raise RuntimeError("reported")
"""
DAEMON = """
import os, pathlib, time
if not os.fork():
    os.setsid()
    if not os.fork():
        pathlib.Path("daemon.tmp").write_text(str(os.getpid()))
        os.rename("daemon.tmp", "daemon")
        time.sleep(600)
    os._exit(0)
time.sleep(600)
"""


class Site:
    """A workspace, and a Python that notes which process has imported its start-up file."""

    def __init__(self, card):
        self.card, self.folder = card, card.parents[1]
        self.library = self.folder / "library"
        self.library.mkdir()
        self.say("first")
        (self.folder / "reporter.py").write_text(REPORTER)
        self.env = {"PYTHONPATH": os.pathsep.join([str(self.library), environment()["PYTHONPATH"]])}

    def say(self, word):
        text = f"import os, sys, time\nsys.server, sys.word = [os.getpid(), time.time()], {word!r}\n"
        (self.library / "sitecustomize.py").write_text(text)

    def seen(self, folder=None, **variables):
        folder = folder or self.folder
        forge(folder, "swiglu", "check", "reporter.py", expect=4, **self.env | variables)
        return json.loads((folder / "seen.json").read_text())


@pytest.fixture
def site(card):
    return Site(card)


def test_one_import_serves_every_workspace_until_a_module_changes(site, tmp_path_factory):
    first, other = site.seen(FORGE_MARK="1"), tmp_path_factory.mktemp("other")
    shutil.copytree(site.card, other / "operators" / "swiglu")
    shutil.copy(site.folder / "reporter.py", other)
    second = site.seen(other)
    assert second["server"] == first["server"] and (first["cwd"], second["cwd"]) == (str(site.folder), str(other))
    assert first["env"]["FORGE_MARK"] == "1" and "FORGE_MARK" not in second["env"]
    assert first["env"]["FORGE_JOB"] != second["env"]["FORGE_JOB"]
    listed = forge(other, "jobs", "--json", expect=0).json["fork_servers"]["local"]
    assert {"pid": first["server"][0], "python": sys.executable, "device": "cpu", "keep_s": 60} in listed
    assert f"the fork server {first['server'][0]} keeps torch" in forge(other, "jobs", expect=0).out
    site.say("the second")
    assert (edited := site.seen())["word"] == "the second"
    (site.library / "might_hide_another.py").touch()
    assert site.seen()["server"] != edited["server"]


def test_a_job_never_gets_another_environment(site):
    first = site.seen(SETTING="1")
    second = site.seen(SETTING="2")
    assert second["env"]["SETTING"] == "2" and second["server"] != first["server"]
    niced = ["nice", "-n", "3", *command("swiglu", "check", "reporter.py")]
    subprocess.run(niced, cwd=site.folder, env=environment(**site.env, SETTING="2", CUDA_VISIBLE_DEVICES=""))
    assert json.loads((site.folder / "seen.json").read_text())["nice"] == second["nice"] + 3


def test_it_takes_on_the_variables_that_a_wrapper_of_python_sets_anew(site):
    (wrapper := site.folder / "python").write_text(f'#!/bin/sh\nSETTING=$(cat setting) exec {sys.executable} "$@"\n')
    wrapper.chmod(0o755)
    (site.folder / "forge.toml").write_text(f'[backends.local]\nkind = "local"\npython = "{wrapper}"\n')
    for value in "12":
        (site.folder / "setting").write_text(value)
        assert site.seen()["env"]["SETTING"] == value


@pytest.mark.parametrize(
    ("name", "value", "is_kept"),
    [("FORGE_KEEP_WARM_S", "3", True), ("FORGE_KEEP_WARM_S", "0", False), ("FORGE_JOB", "of-a-bench-script", False)],
)
def test_it_ends_by_itself_or_is_not_kept(site, name, value, is_kept):
    seen = site.seen(**{name: value})
    assert bool(seen["env"][persistent_server.ADDRESS]) == is_kept
    until(lambda: not lives(seen["server"][0]), 60)


def test_a_mistyped_time_is_explained(site):
    done = forge(site.folder, "swiglu", "check", "reporter.py", FORGE_KEEP_WARM_S="off", expect=2)
    assert "FORGE_KEEP_WARM_S='off'" in done.err and "or 0 to keep no fork server" in done.err


@pytest.mark.parametrize("stop", ["interrupt", "timeout", "kill the server"])
def test_a_daemon_that_a_kernel_has_forked_ends_with_its_job(site, stop):
    server = site.seen()["server"][0]
    (site.folder / "daemon.py").write_text(DAEMON)
    flags = ["--timeout", "3"] if stop == "timeout" else []
    env = environment(**site.env, CUDA_VISIBLE_DEVICES="")
    with subprocess.Popen(command("swiglu", "check", "daemon.py", *flags), cwd=site.folder, env=env) as client:
        until((site.folder / "daemon").exists, 60)
        if stop == "kill the server":
            os.kill(server, signal.SIGKILL)
        if stop != "timeout":
            client.send_signal(signal.SIGINT)
    assert client.returncode == (4 if stop == "timeout" else 130)
    assert not lives(int((site.folder / "daemon").read_text()))
