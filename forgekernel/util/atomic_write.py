"""Store a record or a report atomically and durably, and word a failure for the user."""

from collections.abc import Iterable
from pathlib import Path

from forgekernel.errors import UsageError
from forgekernel.worker import atomic_write


def write_file(
    path: Path, content: bytes | Iterable[bytes], remedy: str = "Make it a writable place with room."
) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        atomic_write.write(path, content, durable=True)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. {remedy}") from None
