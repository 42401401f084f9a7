"""The files of a job's folder, which are all that a supervisor and a client share."""

import errno
import json
import os
from pathlib import Path
from typing import Literal

from ..protocol.findings import Json

FOLDER_VERSION = 1
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FULL_BELOW_BYTES = 1 << 18

# What to run. The supervisor removes it at once, because it holds the seed and the environment's values.
SPEC = "spec.json"
HEARTBEAT = "heartbeat.json"
# How the job ended, in the supervisor's words.
END = "end.json"
# How it ended, in the words of whoever found it dead or heard from the scheduler. It overrules END.
SETTLED = "settled.json"
# The scheduler's name for the job.
QUEUED = "queued.json"
CANCEL = "cancel"
# Locked for as long as the supervisor lives.
ALIVE = "alive"
# Touched by the client of a job that stays.
LEASE = "lease"
STDOUT, STDERR, RESULT, OWN_LOG = "stdout", "stderr", "result.json", "supervisor.log"

FailureKind = Literal[
    "failed",
    "crashed",
    "timeout",
    "too_much_output",
    "cancelled",
    "lost",
    "preempted",
    "node_failed",
    "time_limit",
    "out_of_memory",
    "disk_full",
    "unreachable",
    "other_machine",
    "misconfigured",
]


class Stop(Exception):
    """Ends the job. The text follows "the job"."""

    def __init__(self, kind: FailureKind, text: str) -> None:
        super().__init__(text)
        self.kind = kind


def ending(kind: FailureKind | None, text: str | None) -> Json:
    return {"schema_version": FOLDER_VERSION, "kind": kind, "failure": text}


def is_full(folder: Path | str) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    return disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _FULL_BELOW_BYTES


def write(file: Path, data: Json) -> None:
    partial = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
    try:
        partial.write_text(json.dumps(data))
        partial.replace(file)
    except OSError:
        partial.unlink(missing_ok=True)
        raise


def read(file: Path) -> Json | None:
    """None also for the torn file that a power cut leaves, and for one that NFS replaces meanwhile."""
    try:
        data: Json = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return None
    return data
