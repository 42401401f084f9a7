"""A workspace whose backend `there` is of some kind, and ways to watch its jobs from outside."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from servers import kill, lives, pids, until
from support import Done, command, environment, forge

from forgekernel.submit import open_backend
from forgekernel.worker import persistent_server
from forgekernel.workspace import Workspace

KINDS = ("local", "ssh", "slurm")


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


class Site:
    def __init__(self, folder, kind, server):
        self.kind, self.server, self.outside = kind, server, folder
        self.root = folder / 'my "own" $work\'s; 100%j'
        self.remote = folder / "re 'mote' $(dir)"
        (self.root / "operators" / "demo").mkdir(parents=True)
        self.clients = []
        self.configure()

    def configure(self, **keys):
        table = {"kind": self.kind, "python": sys.executable}
        env = {name: os.environ[name] for name in ("FORGE_LOCK_DIR", "FORGE_FOREIGN_WAIT_S")}
        if self.kind == "ssh":
            table |= {"host": "box", "ssh_options": self.server.options, "workdir": str(self.remote)}
        if self.kind != "slurm":
            env["CUDA_VISIBLE_DEVICES"] = ""
        named = keys.pop("env", {})
        table |= keys | {"env": env | named if isinstance(named, dict) else named}
        lines = [f"{key} = {toml(value)}" for key, value in table.items() if value is not None]
        (self.root / "forge.local.toml").write_text("\n".join(["[backends.there]", *lines]))

    def backend(self):
        return open_backend(Workspace(self.root), "there")

    def forge(self, *arguments, **keywords):
        return forge(self.root, *arguments, "--backend", "there", "--json", **keywords)

    def baseline(self, script, *flags, expect=0, **variables):
        return self.forge("demo", "baseline", "--repeat", 1, "--ref-cmd", script, *flags, expect=expect, **variables)

    def start(self, *arguments, **variables):
        client = subprocess.Popen(
            command(*arguments, "--backend", "there", "--json"),
            cwd=self.root,
            env=environment(CUDA_VISIBLE_DEVICES="", **variables),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.clients.append(client)
        return client

    def start_baseline(self, script, *flags, **variables):
        return self.start("demo", "baseline", "--repeat", 1, "--ref-cmd", script, *flags, **variables)

    def jobs(self, *arguments, expect=0):
        return forge(self.root, "jobs", *arguments, "--json", expect=expect).json

    def last_job(self):
        return self.jobs()["jobs"][-1]

    def path(self, name):
        """For a shell on any backend."""
        return shlex.quote(str(self.outside / name))

    def holding(self, then="echo 2 ms"):
        """A script that starts a daemon with no environment, says that it has, and waits for `release`."""
        daemon = f"(env -i setsid sh -c 'echo $$ >> \"$0\"; exec sleep 600' {self.path('daemons')} &)"
        wait = f"until [ -e {self.path('go')} ]; do sleep 0.05; done"
        return f"{daemon}; echo $PPID >> {self.path('starts')}; {wait}; {then}"

    def noted(self, name):
        file = self.outside / name
        return [int(line) for line in file.read_text().split()] if file.exists() else []

    def started(self, count=1):
        """The supervisor of that start of `holding`."""
        until(lambda: min(len(self.noted("starts")), len(self.noted("daemons"))) >= count)
        return self.noted("starts")[count - 1]

    def release(self):
        (self.outside / "go").touch()

    def processes(self):
        """Those of this site's jobs, its agents and its clients, by the folder that they name or are in."""
        found = [pid for pid in self.noted("daemons") if lives(pid)]
        for pid in {*pids()} - {each.pid for each in persistent_server.running()}:
            with contextlib.suppress(OSError):
                arguments, cwd = Path(f"/proc/{pid}/cmdline").read_text(), Path(f"/proc/{pid}/cwd").readlink()
                # ssh keeps its shared connection for the next command.
                if f"{self.outside}/" in f"{arguments} {cwd}/" and not arguments.startswith("ssh"):
                    found.append(pid)
        return found

    def close(self):
        for client in self.clients:
            client.kill()
            client.communicate()
        for server in persistent_server.running():
            with contextlib.suppress(OSError):
                if f"{self.outside}/" in Path(f"/proc/{server.pid}/cmdline").read_text():
                    kill(server.pid)
        try:
            until(lambda: not self.processes(), 15)
        except AssertionError:
            left = {pid: Path(f"/proc/{pid}/cmdline").read_text() for pid in self.processes()}
            for pid in left:
                kill(pid)
            raise AssertionError(f"processes outlived their jobs: {left}") from None


def finished(client, expect):
    out, err = client.communicate(timeout=150)
    assert client.returncode == expect, f"exit {client.returncode}\n{err}\n{out}"
    assert "Traceback" not in err, err
    return Done(client.returncode, out, err)
