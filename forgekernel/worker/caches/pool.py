"""Warm up references in parallel, one process for each, and end the processes that crash or hang."""

import itertools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from .. import BOOT
from ..protocol import codec
from ..protocol.caches import GroupReport, GroupRun, StepFailure
from .loading import Folders, variables

_POLL_S = 0.1
_LOG_TAIL_CHARACTERS = 1500
_numbers = itertools.count()


def with_costs_of(report: GroupReport, other: GroupReport) -> GroupReport:
    """Add the work and the time of another run of the same group."""
    compiled, autotuned = report.compiled + other.compiled, report.autotuned + other.autotuned
    return replace(report, compiled=compiled, autotuned=autotuned, time_s=report.time_s + other.time_s)


class _Process:
    def __init__(self, run: GroupRun, folder: Path, caches: Folders) -> None:
        stem = folder / f"group-{next(_numbers)}"
        self._report, self._log, self._start = stem.with_suffix(".report"), stem.with_suffix(".log"), time.monotonic()
        self._last_news, self._last_change = 0, self._start
        codec.write(stem, run)
        # torch.compile's pool of processes would compile out of sight of the counts.
        env = os.environ | variables(caches) | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
        with self._log.open("wb") as log:
            command = [sys.executable, BOOT, "caches.warming", str(stem)]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)

    def report(self) -> GroupReport:
        return codec.read(GroupReport, self._report) or GroupReport()

    def outcome(self, deadline: float, patience_s: float) -> GroupReport | None:
        """Return the group's report once it has ended or been killed, and None while it is still running."""
        code, report, now = self._process.poll(), self.report(), time.monotonic()
        news = self._report.stat().st_mtime_ns if self._report.exists() else 0
        if news != self._last_news or report.waiting:
            self._last_news, self._last_change = news, now
        if code is not None:
            how = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
            tail = self._log.read_text(errors="replace")[-_LOG_TAIL_CHARACTERS:]
            reason = f"Its process {how}.\n{tail}".strip()
        elif now > deadline:
            reason = "The time ran out. Raise --timeout."
        elif now - self._last_change > patience_s:
            reason = f"It made no progress for {patience_s:.0f} s. If it was still compiling, raise --timeout."
        else:
            return None
        self.kill()
        if not report.finished:
            report.failures.append(StepFailure(report.step, reason))
        crowded = report.out_of_memory or (code or 0) < 0
        return replace(report, time_s=now - self._start, crowded=crowded)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


@dataclass
class Pool:
    folder: Path
    deadline: float
    # A group that hangs while it holds the GPU blocks all the others, so it must be killed well before the deadline.
    patience_s: float
    progress: Callable[[str], None]

    def run(self, activity: str, runs: list[GroupRun], caches: Folders, width: int) -> list[GroupReport]:
        """A group that ran out of memory or was killed gets a second try, with the machine to itself."""
        outcomes = self._run(activity, runs, caches, width)
        for index, first in enumerate(outcomes):
            if first.crowded and time.monotonic() < self.deadline:
                (again,) = self._run(f"{activity} alone", [replace(runs[index], threads=1)], caches, 1)
                outcomes[index] = with_costs_of(again, first)
        return outcomes

    def _run(self, activity: str, runs: list[GroupRun], caches: Folders, width: int) -> list[GroupReport]:
        late = StepFailure("import", "The time ran out before it could start. Raise --timeout.")
        outcomes = [GroupReport(failures=[late]) for _ in runs]
        waiting = list(range(len(runs)))
        running: dict[int, _Process] = {}
        try:
            while running or (waiting and time.monotonic() < self.deadline):
                while waiting and len(running) < width and time.monotonic() < self.deadline:
                    index = waiting.pop(0)
                    running[index] = _Process(runs[index], self.folder, caches)
                now = ", ".join(f"{runs[index].group.name} ({each.report().step})" for index, each in running.items())
                self.progress(f"{activity}, {len(runs) - len(waiting) - len(running)} of {len(runs)} done: {now}")
                time.sleep(_POLL_S)
                for index, process in list(running.items()):
                    if outcome := process.outcome(self.deadline, self.patience_s):
                        outcomes[index] = outcome
                        del running[index]
        finally:
            for process in running.values():
                process.kill()
        return outcomes
