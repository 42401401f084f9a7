"""Remember the command line that this process runs. Its jobs record it, so that `forge jobs collect` can resume it."""

import os
from dataclasses import dataclass, field
from pathlib import Path


def _current_folder() -> str:
    try:
        return str(Path.cwd())
    except FileNotFoundError:
        return "."


@dataclass
class Invocation:
    arguments: list[str]
    folder: str = field(default_factory=_current_folder)
    id: str = field(default_factory=lambda: os.urandom(6).hex())
    # For a resumed command: the fingerprint of each job that it had started, by job id, oldest first.
    earlier: dict[str, str] = field(default_factory=dict)
    # For a resumed command: the workspace's commit when the last of those jobs was sent.
    commit: str | None = None
    claimed: set[str] = field(default_factory=set)


_current: Invocation | None = None


def begin(invocation: Invocation) -> None:
    global _current
    _current = invocation


def current() -> Invocation | None:
    """Return the running command, or None under the Python API."""
    return _current


def is_collecting(job: str | None) -> bool:
    return _current is not None and job in _current.earlier
