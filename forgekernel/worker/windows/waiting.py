"""Read how long this process has waited for a free CPU core. The answer is 0 where Linux does not report it."""

from pathlib import Path


def _queued_ns(task: Path) -> int:
    try:
        return int((task / "schedstat").read_bytes().split()[1])
    except (OSError, IndexError):
        return 0


def of_thread_ns() -> int:
    return _queued_ns(Path("/proc/thread-self"))


def of_process_ns() -> int:
    """Summed over its threads, because autograd launches a backward's kernels from one of its own."""
    return sum(_queued_ns(task) for task in Path("/proc/self/task").glob("*"))
