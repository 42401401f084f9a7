"""Show where a job's time goes: for each stage, how long its coordinator waits for which calls.

Usage: python -m benchmarks.gate_profile OP WORKLOAD FILE

It gates the file in the current workspace, with the coordinator in this process.
"""

import collections
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import forgekernel
from forgekernel.submit import Origin
from forgekernel.worker import persistent_server
from forgekernel.worker.coordinator import gate
from forgekernel.worker.coordinator.peer import Peer
from forgekernel.worker.coordinator.session import Session
from forgekernel.workflows.gate.engine import OptionsWithRunner, PlanRun, request_for
from forgekernel.workflows.gate.plan import GatePlan

_LEAST_S = 0.03


class Profile:
    def __init__(self) -> None:
        self._stage, self._since = "starting", time.monotonic()
        self._stages = collections.defaultdict[str, float](float)
        self._calls = collections.defaultdict[tuple[str, str], list[float]](list)

    def enter(self, stage: str) -> None:
        now = time.monotonic()
        self._stages[self._stage] += now - self._since
        self._stage, self._since = stage, now

    def run(self, plan: GatePlan) -> PlanRun:
        request = replace(request_for(plan), timeout_s=plan.context.options.timeout_s)
        os.environ.update(persistent_server.start(sys.executable, request.device, os.environ, str(Path.cwd())))
        post, read_line = Peer._post, Peer._read_line
        pending = collections.defaultdict[object, list[str]](list)

        def posted(peer: Peer[Any], call: Any) -> None:
            pending[peer].append(f"{peer.child.log.stem} {call.method} {call.arguments.get('window', '')}".strip())
            post(peer, call)

        def read(peer: Peer[Any], limit_s: float | None) -> bytes:
            start, line = time.monotonic(), read_line(peer, limit_s)
            self._calls[self._stage, pending[peer].pop(0)].append(time.monotonic() - start)
            return line

        self.enter("starting the fork server")
        with (
            patch.multiple(Peer, _post=posted, _read_line=read),
            patch.object(Session, "progress", lambda _, stage: self.enter(stage)),
            tempfile.TemporaryDirectory() as folder,
        ):
            result = gate.run(request, Path(folder))
        self.enter("ending")
        return PlanRun(plan, result, "profile", Origin("", None, None), plan.seed)

    def show(self) -> None:
        self.enter("")
        for stage, seconds in self._stages.items():
            calls = sorted((-sum(each), name, len(each)) for (at, name), each in self._calls.items() if at == stage)
            parts = (f"{name} {-total:.2f} ({count}×)" for total, name, count in calls if -total >= _LEAST_S)
            print(f"{seconds:6.2f} s  {stage}  {', '.join(parts)}")
        print(f"{sum(self._stages.values()):6.2f} s in all")


def main(op: str, workload: str, file: str) -> None:
    profile = Profile()
    result = forgekernel.gate(op, file, workloads=[workload], options=OptionsWithRunner(run=profile.run))
    profile.show()
    print(result.verdict, *result.reasons)


if __name__ == "__main__":
    main(*sys.argv[1:])
