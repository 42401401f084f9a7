"""Write a file whole or not at all."""

import contextlib
import os
from pathlib import Path

from forgekernel.errors import UsageError


def write_file(path: Path, content: bytes, remedy: str = "Make it a writable place with room.") -> None:
    """A writer that is killed leaves a partial file whose name starts with a dot, and readers ignore those."""
    partial = path.with_name(f".forge-{os.urandom(4).hex()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. {remedy}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
