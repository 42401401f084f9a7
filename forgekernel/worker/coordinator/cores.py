"""Keep the sides of a CPU comparison on one core.

Cores differ in speed, by a fifth and for seconds on a shared machine, and a process tends to stay on its own core.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

# Of /proc/<pid>/stat, counted from the one after the program's name.
_PROCESSOR_FIELD = 36


@contextlib.contextmanager
def on_one_core(process_ids: Sequence[int | None]) -> Iterator[None]:
    """Keep their main threads on the caller's core, which Linux has just found to be free, and which it leaves idle."""
    if not process_ids:
        yield
        return

    def allow(cores: set[int]) -> None:
        for process_id in filter(None, process_ids):
            # One that has died is found by the next request, and a sandbox may refuse.
            with contextlib.suppress(OSError):
                os.sched_setaffinity(process_id, cores)

    allow({int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[_PROCESSOR_FIELD])})
    try:
        yield
    finally:
        allow(os.sched_getaffinity(0))
