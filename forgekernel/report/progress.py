"""Show a long job's progress on standard error."""

import contextlib
import sys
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

    start = last = time.monotonic()

    def log(stage: str) -> None:
        nonlocal last
        if (now := time.monotonic()) - last >= _LOG_INTERVAL_S:
            last = now
            print(f"[{now - start:4.0f} s] {stage}", file=sys.stderr, flush=True)

    yield log
