"""Tell the client that the job is alive and when it last made progress, and check whether it should stop."""

import contextlib
import signal
import time
from pathlib import Path

from ..progress import PROGRESS
from ..protocol import codec
from ..protocol.jobs import Beat, Origin
from . import folder as files
from .folder import Stop

_BEAT_S = 1.0
_LOOK_S = 0.1


class Heartbeat:
    def __init__(self, folder: Path, cwd: str, lease_s: float | None) -> None:
        """With a lease, the job ends when its client has been silent for that long."""
        self.folder, self._cwd = folder, cwd
        self.origin: Origin | None = None
        # Whether the job's processes use CPU time, as a compiler does and a deadlock does not.
        self.computing = False
        self.waiting = True
        self.signal: int | None = None
        self._stage, self._progress_at = "starting", time.time()
        self._beaten = self._looked = -_BEAT_S
        self._lease_s, self._lease = lease_s, (0.0, time.monotonic())
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda received, _: setattr(self, "signal", received))

    def progressed(self) -> None:
        self._progress_at = time.time()

    def enter(self, stage: str) -> None:
        if stage != self._stage:
            self._stage, self._beaten = stage, -_BEAT_S
            self.progressed()

    def tick(self) -> None:
        """Call it often. It raises `Stop` when the job should end."""
        now = time.monotonic()
        if self.signal or now - self._looked >= _LOOK_S:
            self._looked = now
            self.check()
            with contextlib.suppress(OSError):
                self.enter((self.folder / PROGRESS).read_text(encoding="utf-8", errors="replace"))
        if now - self._beaten >= _BEAT_S:
            self._beaten = now
            beat = Beat(
                at=time.time(),
                progress_at=self._progress_at,
                stage=self._stage,
                waiting=self.waiting,
                computing=self.computing,
                origin=self.origin,
                cwd=self._cwd,
            )
            codec.write(self.folder / files.HEARTBEAT, beat)

    def check(self) -> None:
        if (self.folder / files.CANCEL).exists() or (self.folder / files.SETTLED).exists():
            raise Stop("cancelled", "was cancelled")
        if self.signal:
            raise Stop("lost", f"was stopped from outside ({signal.strsignal(self.signal)})")
        if self._lease_s is not None:
            # Only a change counts, because the client's clock may differ from this host's.
            with contextlib.suppress(FileNotFoundError):
                if (touched := (self.folder / files.LEASE).stat().st_mtime) != self._lease[0]:
                    self._lease = touched, time.monotonic()
            if time.monotonic() - self._lease[1] > self._lease_s:
                raise Stop("lost", f"heard nothing from its client for {self._lease_s:g} s")
