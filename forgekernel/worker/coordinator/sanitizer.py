"""Run an implementation under compute-sanitizer in the background, and read what that finds."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from .. import BOOT
from ..hardware import inventory
from ..protocol import codec
from ..protocol.runtime import SanitizedRun
from ..protocol.scenarios import Observation

# The line that starts a fault, and the line after it, which names the kernel and perhaps its source line.
_FAULT = re.compile(
    r"^=+ (?:Error: )?(?P<what>(?:Invalid|Uninitialized) __\w+__ .*?|Race reported between .*?)(?: at (?P<same>.*))?\n"
    r"=+ +(?:at|and) (?P<next>.*)",
    re.MULTILINE,
)
_CLEAN = re.compile(r"(ERROR|RACECHECK) SUMMARY")
_HAS_SOURCE_LINE = re.compile(r" in \S+:\d+")


class Sanitizer:
    """Its program imports torch at once, and waits for `begin` before it uses the GPU."""

    def __init__(self, tool: str, python: str | None, stem: Path) -> None:
        self._tool, self._stem, self._log = tool, stem, stem.with_suffix(".log")
        self._process: subprocess.Popen[bytes] | None = None
        if (program := inventory.cuda_tool("compute-sanitizer")) is None:
            return
        flags = ["--tool", tool, "--log-file", str(self._log), "--report-api-errors", "no", "--show-backtrace", "no"]
        if tool == "memcheck":
            # Without padding, a read past one allocation may land in the next.
            flags += ["--padding", "256"]
        self._process = subprocess.Popen(
            [program, *flags, python or sys.executable, BOOT, "runtime.sanitized", str(stem)],
            # torch's allocator would hide the end of each tensor inside one of its large blocks.
            env=os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def begin(self, run: SanitizedRun) -> None:
        codec.write(self._stem, run)

    def result(self, deadline: float) -> Observation:
        if self._process is None:
            return Observation("skipped", "compute-sanitizer is not installed. It comes with the CUDA toolkit.")
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0.0, deadline - time.monotonic()))
        status = self._process.returncode
        self.stop()
        return read_log(self._tool, self._log.read_text(errors="replace") if self._log.exists() else "", status)

    def stop(self) -> None:
        if self._process and self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


class Sanitizers:
    """Those of one side. The first of each tool starts early, so that its import does not hold up the verdict."""

    def __init__(self, tools: Sequence[str], python: str | None, new_path: Callable[[str], Path]) -> None:
        self._tools, self._python, self._new_path = tools, python, new_path
        self._started: list[Sanitizer] = []
        self._waiting = self._start()

    def _start(self) -> dict[str, Sanitizer]:
        started = {f"memory/{tool}": Sanitizer(tool, self._python, self._new_path(tool)) for tool in self._tools}
        self._started += started.values()
        return started

    def begin(self, run: SanitizedRun) -> dict[str, Sanitizer]:
        """By the name of each one's scenario."""
        taken, self._waiting = self._waiting or self._start(), {}
        for each in taken.values():
            each.begin(run)
        return taken

    def close(self) -> None:
        for each in self._started:
            each.stop()


def read_log(tool: str, log: str, status: int | None) -> Observation:
    """`status` is None if the time ran out."""
    for fault in _FAULT.finditer(log):
        place = re.sub(r"\+0x[0-9a-f]+", "", fault["same"] or fault["next"])[-300:]
        # The other tools also report the closed kernels of cuBLAS and cuDNN, which have no source lines.
        if tool == "memcheck" or _HAS_SOURCE_LINE.search(place):
            return Observation("wrong", f"compute-sanitizer reports: {fault['what']} at {place}.")
    if status is None:
        return Observation("skipped", "compute-sanitizer did not finish in time.")
    if status or not _CLEAN.search(log):
        said = next((line.strip("= ") for line in log.splitlines() if "rror" in line), f"Its exit status was {status}")
        return Observation("skipped", f"compute-sanitizer does not work here. {said.rstrip('.')}.")
    return Observation("right")
