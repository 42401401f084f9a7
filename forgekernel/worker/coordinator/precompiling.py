"""Fill Triton's cache for the coming scenarios from several processes, while the candidate runs them one by one.

Their results are never read, so no verdict depends on them. They start only after the timing, because they use the GPU.
"""

import itertools
import os
import time
from collections.abc import Callable, Generator, Sequence

from ..caches import loading
from .children import Child, kill_together
from .scenario_list import Choices
from .session import RunningSide, Session

# A process takes about half a second to start, which does not pay for a kernel that compiles faster than this.
_SLOW_S = 0.3
_MOST_PROCESSES = 6
# Many times what one needs, so that none of them takes memory from a check.
_BYTES_EACH = 8 << 30


def process_count(session: Session) -> int:
    return min(_MOST_PROCESSES, len(os.sched_getaffinity(0)) // 2, session.monitor.free_bytes() // _BYTES_EACH)


def _cache_changed_ns() -> int:
    folder = loading.folders(None)["triton"]
    return folder.stat().st_mtime_ns if folder.is_dir() else 0


def precompiled(
    session: Session,
    side: RunningSide,
    listed: Sequence[Choices],
    edits_file: str | None,
    is_small: Callable[[Choices], bool],
) -> Generator[Choices, None, None]:
    """Yield each of `listed`. Once one has been slow to compile, the small ones after it are compiled in parallel."""
    children: list[Child] = []
    ahead = 0
    try:
        for place, choices in enumerate(listed):
            start, changed_ns = time.monotonic(), _cache_changed_ns()
            yield choices
            if children:
                if (ahead := ahead - 1) == 0:
                    kill_together(children)
                    children = []
            elif time.monotonic() - start > _SLOW_S and _cache_changed_ns() != changed_ns:
                coming = [each[0] for each in itertools.takewhile(is_small, listed[place + 1 :])]
                ahead, count = len(coming), min(process_count(session), len(coming) - 1)
                # The candidate itself begins with the first of them.
                children = [side.precompile(coming[1 + each :: count], edits_file) for each in range(count)]
    finally:
        kill_together(children)
