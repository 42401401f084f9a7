"""Keep one job's processes, seeds and deadline, and pass steps from a runner to the checker."""

import collections
import functools
import hashlib
import itertools
import math
import os
import sys
import time
from pathlib import Path
from typing import Self

from ..hardware import allocator, peaks
from ..hardware.nvml import Monitor
from ..progress import report_progress
from ..protocol.cards import Side, Workload
from ..protocol.findings import Finding, FindingRecord, JobFailure, TensorError, Verdict, job_failure
from ..protocol.requests import CardRequest
from ..protocol.runtime import Block, ChannelAddress, CheckerCalls, Costs, MissingWindow, RunnerCalls
from ..protocol.scenarios import Scenario
from ..runtime.sources import read_journal, source_hash
from .children import Child, ForkServer, kill_together
from .peer import Limits, Peer

# Once a step has compiled, a runner that is silent for this long beyond the step's known duration has hung.
_PATIENCE_S = 60.0


class RunningSide:
    """A side in a runner of its own. The failure of a `trusted` one is raised as the job's, and not as a finding."""

    def __init__(self, session: "Session", side: Side, *, trusted: bool = False) -> None:
        self._session, self.side = session, side
        self._trusted = f"The {'target' if side.role == 'candidate' else 'reference'} {side.name}" if trusted else None
        self._journal = session.new_path("sources")
        self._builds = str(session.new_path("builds")) if side.checkout or side.python else None
        self._first_step_s = 0.0
        # The time of its import, and of its first step on each shape.
        self.compile_s = 0.0
        self.binding = ""
        self._start()

    def _start(self) -> None:
        self.peer = self._session.new_runner(self._trusted, self.side.python)
        self.peer.without_waiting().load(self.side, str(self._journal), self._builds)

    def runner(self, steps: int = 0) -> RunnerCalls:
        """For a request whose code has compiled. It may take as long as this many steps, and some more."""
        return self.peer.calls(_PATIENCE_S + 3 * (steps + 1) * self._first_step_s)

    def sources(self) -> tuple[dict[str, bytes], list[str]]:
        """The local files that it has read so far, and those that it did not find."""
        return read_journal(self._journal)

    def source_hash(self) -> str | None:
        sources, _ = self.sources()
        return source_hash(sources) if sources else None

    def remove_files(self) -> None:
        for file in (self.peer.child.log, self._journal):
            file.unlink(missing_ok=True)

    def attach(self) -> None:
        self.compile_s += self._open_channel()

    def _open_channel(self) -> float:
        """Some hosts hand out a CUDA IPC handle that no other process can open. A file is slower, and as exact."""
        if (import_s := self.peer.calls().attach(self._session.channel)) is None:
            self._session.channel = self._session.create_channel(use_ipc=False)
            return self._open_channel()
        self._channel = self._session.channel
        return import_s

    def put(self, offset: int) -> None:
        if self._channel != self._session.channel:
            self._open_channel()
        self.runner().put(offset)

    def restart(self) -> None:
        self.peer.kill()
        self._start()
        self.attach()
        self.open()

    def precompile(self, scenarios: list[Scenario], edits_file: str | None) -> Child:
        """Run the scenarios in a further process, which nothing waits for."""
        peer = self._session.new_runner(None, self.side.python)
        peer.without_waiting().precompile(self.side, self._builds, scenarios, edits_file)
        return peer.child

    def open(self) -> None:
        self._first_step_s = 0.0
        self.peer.calls().open(self._session.workload, self._session.constant_seed)
        if self.side.role == "candidate":
            self.binding = self.binding or self.runner().binding()

    def first_step(self, seed: int, phase: str) -> float:
        """Run a step that may compile and autotune, so that only the deadline limits it. Returns its seconds."""
        start = time.monotonic()
        step_s = self.peer.calls().step(seed, phase)
        self._first_step_s = max(self._first_step_s, time.monotonic() - start)
        return step_s

    def warm_up(self, phase: str) -> None:
        """Get ready to be timed on the session's workload."""
        self.open()
        self.first_step(self._session.seeds("warm")[0], phase)


class Session:
    # The open workload.
    workload: Workload
    costs: Costs

    def __init__(self, request: CardRequest[object], folder: Path) -> None:
        self._request, self._folder, self.timeout_s = request, folder, request.timeout_s
        self.on_gpu = request.device == "cuda"
        if self.on_gpu and (obstacle := allocator.obstacle(os.environ)):
            raise JobFailure(obstacle)
        # The window that a verdict rests on.
        self.anchor = "busy" if self.on_gpu else "call"
        self.limits = Limits(math.inf)
        self.monitor = Monitor(request.gpu_uuid)
        self.foreign_processes = self.monitor.process_count()
        self._fork_servers: dict[str, ForkServer] = {}
        self._children: list[Child] = []
        self._standby: list[Peer[RunnerCalls]] = []
        self._numbers = itertools.count()
        self.begin(request.seed)
        self.progress("importing")
        checker = Peer(CheckerCalls, self._fork("checker"), self.limits, "The card's op.py or trusted reference")
        checker.without_waiting().start(request.card, request.device)
        self.checker = checker.calls()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        kill_together(self._children[::-1])
        for server in self._fork_servers.values():
            server.close()

    def begin(self, seed: int, *, subject: str = "", keep_answers: bool = False) -> None:
        """Start the deadline and the seeds anew. `subject` names a side in the progress reports.

        With `keep_answers` the checker caches the oracle's results, which pays if the same seed will come again.
        """
        self._seed, self._subject, self._keep_answers = seed, subject, keep_answers
        self._draws = collections.Counter[tuple[str, str]]()
        self.limits.deadline = time.monotonic() + self.timeout_s

    def count_foreign_processes(self) -> int:
        self._children = [child for child in self._children if child.is_open]
        return max(0, self.monitor.process_count() - len(self._children))

    def new_path(self, kind: str) -> Path:
        return self._folder / f"{kind}-{next(self._numbers)}"

    def _fork(self, role: str, python: str | None = None) -> Child:
        python = python or sys.executable
        if python not in self._fork_servers:
            log = self.new_path("fork-server").with_suffix(".log")
            self._fork_servers[python] = ForkServer(python, self._request.device, log, self.timeout_s / 2)
        self._children.append(Child(self._fork_servers[python], role, self.new_path(role).with_suffix(".log")))
        return self._children[-1]

    def _start_runner(self, trusted: str | None = None, python: str | None = None) -> Peer[RunnerCalls]:
        peer = Peer(RunnerCalls, self._fork("runner", python), self.limits, trusted)
        peer.without_waiting().start(self._request.card, self._request.device)
        return peer

    def new_runner(self, trusted: str | None, python: str | None) -> Peer[RunnerCalls]:
        if self._standby and not (trusted or python):
            return self._standby.pop(0)
        return self._start_runner(trusted, python)

    def keep_on_standby(self, count: int) -> None:
        while len(self._standby) < count:
            self._standby.append(self._start_runner())
            self._standby[-1].without_waiting().prewarm(self._request.workloads[0])

    def await_standby(self) -> None:
        """A standby process uses the device as it starts, so nothing may be timed meanwhile."""
        try:
            for peer in self._standby:
                peer.last_reply()
        except Finding as finding:
            raise job_failure("A standby process", finding) from None

    @functools.cached_property
    def channel(self) -> ChannelAddress:
        return self.create_channel(use_ipc=True)

    def create_channel(self, *, use_ipc: bool) -> ChannelAddress:
        return self.checker.create_channel(str(self._folder), use_ipc)

    def progress(self, stage: str) -> None:
        report_progress(self._folder, f"{self._subject}: {stage}" if self._subject else stage)

    def seeds(self, purpose: str, count: int = 1) -> list[int]:
        """New seeds. They follow from the job's seed and the workload alone, so `--seed` repeats any one workload."""
        stream = self.workload.name, purpose
        self._draws[stream] += count
        return [self._derived_seed(f"{purpose}/{self._draws[stream] - back}") for back in range(count)]

    @property
    def constant_seed(self) -> int:
        return self._derived_seed("constants")

    def _derived_seed(self, label: str) -> int:
        return int.from_bytes(hashlib.sha256(f"{self._seed}/{self.workload.name}/{label}".encode()).digest()[:7])

    def open(self, workload: Workload) -> None:
        self.workload = workload
        self.costs = self.checker.open(workload, self.constant_seed)

    def verify(
        self,
        side: RunningSide,
        index: int,
        seed: int,
        phase: str,
        *,
        if_wrong: str = "",
        verdict: Verdict = "incorrect",
    ) -> list[TensorError]:
        """Have the checker verify a step that `side` holds. Returns each error beside its limit.

        `if_wrong` and `verdict` say what wrong numbers mean in this step, given that earlier ones were right.
        """
        self.checker.solve(seed, phase, self._keep_answers)
        outcome = self.send_to_checker(side, index) or self.checker.verify()
        self.checker.make_room()
        if not isinstance(outcome, FindingRecord):
            return outcome
        if if_wrong and outcome.verdict == "incorrect":
            raise Finding(verdict, if_wrong, *outcome.reasons, mismatches=outcome.mismatches)
        raise Finding.of(outcome)

    def send_to_checker(self, side: RunningSide, index: int) -> FindingRecord | None:
        """Copy a step that `side` holds, unless its shapes or dtypes are wrong."""
        size_bytes = self.checker.expect(side.runner().pack(index))
        if isinstance(size_bytes, FindingRecord):
            return size_bytes
        for offset in range(0, size_bytes, self.channel.size_bytes):
            side.put(offset)
            self.checker.take(offset)
        return None

    def block(self, side: RunningSide, window: str, seeds: list[int], phase: str) -> Block:
        self.await_standby()
        block = side.runner(len(seeds)).block(window, seeds, phase)
        if isinstance(block, MissingWindow):
            raise JobFailure(f"The {window} window cannot be measured: {block.reason}.", retryable=True)
        if not all(0 <= each < math.inf for each in block.times_ms):
            raise Finding("rejected", f"Its process reported the times {block.times_ms}.")
        return block

    def check_floor(self, time_ms: float, phase: str) -> None:
        flops, moved = self.costs.least_flops[phase], self.costs.least_bytes[phase]
        floor_ms = peaks.floor_ms(self._request.device, self._request.hardware, flops, moved, self.costs.cache_bytes)
        if time_ms <= floor_ms:
            raise Finding(
                "rejected",
                f"A step took {time_ms:.4g} ms, under the roofline floor of {floor_ms:.4g} ms for {flops:.3g} FLOPs "
                f"and {moved:.3g} bytes. Either work escapes the window, or the card's counts are too high.",
            )
