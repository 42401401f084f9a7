"""One job's processes, seeds and clock, and the passage of a step from a subject to the judge."""

import collections
import hashlib
import itertools
import math
import sys
import time
from pathlib import Path
from typing import Any, Self

from ..hardware import peaks
from ..hardware.nvml import Monitor
from ..progress import report_progress
from ..protocol.findings import Finding, JobFailure, Json, Verdict, job_failure
from ..runtime.sources import read_journal
from .children import Child, ForkServer
from .peer import Limits, Peer

# Once a step has compiled, this much silence beyond its known duration is a hang.
_PATIENCE_S = 60.0


class Side:
    """An implementation in a process of its own. `trusted` names one whose failure is the job's, not a finding."""

    def __init__(self, session: "Session", implementation: Json, trusted: str | None = None) -> None:
        self._session, self._trusted = session, trusted
        self._journal = session.new_path("sources")
        self._implementation = implementation | {"journal": str(self._journal)}
        if implementation.keys() & {"depth", "python"}:
            self._implementation["builds"] = str(session.new_path("builds"))
        self._first_step_s = 0.0
        # Its import, and its first step on each shape.
        self.compile_s = 0.0
        self._start()

    def _start(self) -> None:
        self.peer = self._session.subject(self._trusted, self._implementation.get("python"))
        self.peer.post("load", implementation=self._implementation)

    def sources(self) -> tuple[dict[str, str], list[str]]:
        """The local files that it has read so far, and those that it did not find."""
        return read_journal(self._journal)

    def discard(self) -> None:
        self.peer.kill()
        for file in (self.peer.child.log, self._journal):
            file.unlink(missing_ok=True)

    def attach(self) -> None:
        self.compile_s += self.peer.call("attach", address=self._session.mailbox)

    def restart(self) -> None:
        self.peer.kill()
        self._start()
        self.attach()
        self.open()

    def open(self) -> None:
        self._first_step_s = 0.0
        self.peer.call("open", **self._session.opening)

    def first_step(self, seed: int, phase: str) -> float:
        """A step that may compile and autotune, so only the job's deadline limits it. Returns its seconds."""
        start = time.monotonic()
        step_s: float = self.peer.call("step", seed=seed, phase=phase)
        self._first_step_s = max(self._first_step_s, time.monotonic() - start)
        return step_s

    def call(self, name: str, **arguments: Any) -> Any:
        steps = len(arguments.get("seeds", ())) + 1
        return self.peer.call(name, _PATIENCE_S + 3 * steps * self._first_step_s, **arguments)


class Session:
    workload: Json
    costs: Json
    opening: Json

    def __init__(self, request: Json, folder: Path) -> None:
        self.request, self._folder = request, folder
        self.on_gpu = request["device"] == "cuda"
        # The window that a verdict rests on.
        self.anchor = "busy" if self.on_gpu else "call"
        self.limits = Limits(time.monotonic() + request["timeout_s"])
        self.monitor = Monitor(request["gpu_uuid"])
        self.foreign_processes = self.monitor.process_count()
        self._nurseries: dict[str, ForkServer] = {}
        self._peers: list[Peer] = []
        self._spares: list[Peer] = []
        self._numbers = itertools.count()
        self._draws: collections.Counter[tuple[str, str]] = collections.Counter()
        self._mailbox: Json | None = None
        self.progress("importing")
        self.judge = self._spawn("judge", "The card's op.py or trusted reference")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for peer in reversed(self._peers):
            peer.kill()
        for nursery in self._nurseries.values():
            nursery.close()

    def new_path(self, kind: str) -> Path:
        return self._folder / f"{kind}-{next(self._numbers)}"

    def begin(self, changes: Json) -> None:
        """Go on with the same processes as if the job had just begun, with these changes to its request."""
        self.request = self.request | changes
        self.limits.deadline = time.monotonic() + self.request["timeout_s"]
        self._draws.clear()
        self._peers = [peer for peer in self._peers if peer.child.is_open]
        self.foreign_processes = max(0, self.monitor.process_count() - len(self._peers))

    def _spawn(self, role: str, trusted: str | None, python: str = sys.executable) -> Peer:
        if python not in self._nurseries:
            self._nurseries[python] = ForkServer(
                python, self.request["device"], self.new_path("nursery").with_suffix(".log")
            )
        child = Child(self._nurseries[python], role, self.new_path(role).with_suffix(".log"))
        self._peers.append(Peer(child, self.limits, trusted))
        self._peers[-1].post("start", card=self.request["card"], device=self.request["device"])
        return self._peers[-1]

    def subject(self, trusted: str | None, python: str | None) -> Peer:
        if self._spares and not trusted:
            return self._spares.pop(0)
        return self._spawn("subject", trusted, python or sys.executable)

    def keep_spares(self, count: int) -> None:
        while len(self._spares) < count:
            self._spares.append(self._spawn("subject", None))
            self._spares[-1].post("rehearse", workload=self.request["workloads"][0])

    def await_spares(self) -> None:
        """A spare uses the device as it starts, so nothing may be timed meanwhile."""
        try:
            for spare in self._spares:
                spare.last_answer()
        except Finding as finding:
            raise job_failure("A spare process", finding) from None

    @property
    def mailbox(self) -> Json:
        if self._mailbox is None:
            self._mailbox = self.judge.call("create_mailbox", folder=str(self._folder))
        assert self._mailbox is not None
        return self._mailbox

    def progress(self, stage: str) -> None:
        report_progress(self._folder, stage)

    def seeds(self, purpose: str, count: int = 1) -> list[int]:
        """New seeds. They follow from the job's seed and the workload alone, so `--seed` repeats any one workload."""
        stream = self.workload["name"], purpose
        self._draws[stream] += count
        return [self._seed(f"{purpose}/{self._draws[stream] - back}") for back in range(count)]

    def _seed(self, label: str) -> int:
        digest = hashlib.sha256(f"{self.request['seed']}/{self.workload['name']}/{label}".encode()).digest()
        return int.from_bytes(digest[:7])

    def open(self, workload: Json) -> None:
        self.workload = workload
        self.opening = {"workload": workload, "constant_seed": self._seed("constants")}
        self.judge.call("open", **self.opening)
        self.costs = self.judge.call("costs", workload=workload)

    def verify(
        self, side: Side, index: int, seed: int, phase: str, *, if_wrong: str = "", verdict: Verdict = "incorrect"
    ) -> list[Json]:
        """Have the judge check a step that `side` holds. Returns each error beside its limit.

        `if_wrong` and `verdict` say what wrong numbers mean in this step, given that earlier ones were right.
        """
        manifest, keep = side.call("pack", index=index), self.request.get("keep_answers", False)
        answer = self.judge.call("expect", seed=seed, phase=phase, manifest=manifest, keep=keep)
        if "finding" not in answer:
            for offset in range(0, answer["size_bytes"], self.mailbox["size_bytes"]):
                side.call("put", offset=offset)
                self.judge.call("take", offset=offset)
            answer = self.judge.call("verify")
        self.judge.call("make_room")
        if "finding" in answer:
            finding = Finding.from_json(answer["finding"])
            if if_wrong and finding.verdict == "incorrect":
                raise Finding(verdict, if_wrong, *finding.reasons, mismatches=finding.mismatches)
            raise finding
        errors: list[Json] = answer["errors"]
        return errors

    def block(self, side: Side, window: str, seeds: list[int], phase: str) -> Json:
        self.await_spares()
        reading: Json = side.call("block", window=window, seeds=seeds, phase=phase)
        if "missing" in reading:
            raise JobFailure(f"The {window} window cannot be measured: {reading['missing']}.", retryable=True)
        if not all(isinstance(each, float) and 0 <= each < math.inf for each in reading["times_ms"]):
            raise Finding("rejected", f"Its process reported the times {reading['times_ms']}.")
        return reading

    def check_floor(self, time_ms: float, phase: str) -> None:
        flops, moved = self.costs["flops"][phase], self.costs["bytes"][phase]
        floor_ms = peaks.floor_ms(
            self.request["device"], self.request["hardware"], flops, moved, self.costs["cache_bytes"]
        )
        if time_ms <= floor_ms:
            raise Finding(
                "rejected",
                f"A step took {time_ms:.4g} ms, under the roofline floor of {floor_ms:.4g} ms for {flops:.3g} FLOPs "
                f"and {moved:.3g} bytes. Either work escapes the window, or the card's counts are too high.",
            )
