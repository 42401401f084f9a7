"""Name the files of a job's folder. `protocol.jobs` defines their contents."""

import errno
import os
from pathlib import Path

from ..protocol import codec
from ..protocol.jobs import FailureKind

NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FULL_BELOW_BYTES = 1 << 18

# What to run. The supervisor removes it at once, because it holds the seed and the environment's values.
SPEC = "spec.json"
HEARTBEAT = "heartbeat.json"
# How the job ended, as the supervisor recorded it.
END = "end.json"
# How the job ended, as recorded by whoever found it dead or heard from the scheduler. It overrides END.
SETTLED = "settled.json"
# The scheduler's name for the job.
QUEUED = "queued.json"
CANCEL = "cancel"
# Locked for as long as the supervisor lives.
ALIVE = "alive"
# Touched regularly by the client of a long-lived job, to keep that job alive.
LEASE = "lease"
# The process id of the job's fork server, while that is no descendant of the supervisor.
FORK_SERVER = "fork-server.pid"
REQUEST, RESULT = "request.json", "result.json"
STDOUT, STDERR, OWN_LOG = "stdout", "stderr", "supervisor.log"
# The buffer of the tensor channel, where CUDA IPC is not used.
TENSOR_CHANNEL = "tensors"


class Stop(Exception):
    """Ends the job. The text follows "the job"."""

    def __init__(self, kind: FailureKind, text: str) -> None:
        super().__init__(text)
        self.kind = kind


def fork_server_of(folder: Path) -> int | None:
    return codec.read(int, folder / FORK_SERVER)


def is_full(folder: Path | str) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    return disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _FULL_BELOW_BYTES
