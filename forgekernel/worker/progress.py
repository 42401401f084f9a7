"""Report what a job is doing now, for its supervisor's heartbeat."""

from pathlib import Path

from . import atomic_write

PROGRESS = "progress.txt"


def report_progress(folder: Path, stage: str) -> None:
    atomic_write.write(folder / PROGRESS, stage.encode())
