"""Show a long job's progress on standard error."""

import collections
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

# In a log, one line this often shows that the job is alive without burying the result.
_LOG_INTERVAL_S = 10.0


@contextlib.contextmanager
def progress_display() -> Iterator[Callable[[str], None]]:
    if sys.stderr.isatty():
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        from forgekernel.report.terminal import console

        columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        with Progress(*columns, console=console(stderr=True), transient=True, refresh_per_second=4) as display:
            task = display.add_task("starting", total=None)
            yield lambda stage: display.update(task, description=stage)
        return

    start, stages, ended = time.monotonic(), collections.deque(["starting"], maxlen=1), threading.Event()

    def log() -> None:
        while not ended.wait(_LOG_INTERVAL_S):
            with contextlib.suppress(OSError):  # A log that was closed must not cost the result.
                print(f"[{time.monotonic() - start:4.0f} s] {stages[0]}", file=sys.stderr, flush=True)

    thread = threading.Thread(target=log, daemon=True)
    thread.start()
    try:
        yield stages.append
    finally:
        ended.set()
        thread.join()
