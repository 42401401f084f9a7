"""What a cluster's nodes were like when a job last looked, so that a command need not queue to find out.

It is only a guess at which baselines apply. Each job that measures compares its node with it before it starts.
"""

import contextlib
import datetime
import hashlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from forgekernel.submit import ledger
from forgekernel.submit.host import Host
from forgekernel.worker.protocol.findings import Json
from forgekernel.worker.supervisor import folder as files
from forgekernel.worker.supervisor.machine import identity

MEMORY_VERSION = 1
_GOOD_FOR = datetime.timedelta(days=1)


class Memory:
    def __init__(self, host: Host) -> None:
        self._host = host

    @property
    def _file(self) -> Path:
        """Any change of the configuration may lead to other nodes, or another Python on them."""
        host = self._host
        facts = [host.config, host.env, host.config.python or sys.executable, os.environ.get("SLURM_CONF")]
        digest = hashlib.sha256(repr(msgspec.to_builtins(facts)).encode(errors="replace")).hexdigest()[:12]
        return ledger.top(host.workspace) / "machines" / f"{digest}.json"

    def _stored(self) -> Json | None:
        stored = files.read(self._file)
        if stored is None or stored.get("schema_version") != MEMORY_VERSION:
            return None
        age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(stored["machine"]["seen"])
        return stored["machine"] if age < _GOOD_FOR else None

    def recall(self, packages: Sequence[str]) -> Json | None:
        machine = self._stored()
        if machine is None or not machine["packages"].keys() >= set(packages):
            return None
        return machine | {"packages": {name: machine["packages"][name] for name in packages}}

    def keep(self, machine: Json | None) -> None:
        with contextlib.suppress(OSError):
            if machine is None:
                self._file.unlink(missing_ok=True)
                return
            before, bare = self._stored(), dict[str, Json](packages={})
            same = before and identity(before | bare, on_gpu=True) == identity(machine | bare, on_gpu=True)
            packages = (before["packages"] if before and same else {}) | machine["packages"]
            seen = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
            self._file.parent.mkdir(parents=True, exist_ok=True)
            kept = machine | {"packages": packages, "seen": seen}
            files.write(self._file, {"schema_version": MEMORY_VERSION, "machine": kept})
