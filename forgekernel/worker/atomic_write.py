"""Write a file so that a reader sees all of it or none of it. The client uses this too."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path, partial: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    A writer that is killed leaves a file whose name starts with a dot, and readers ignore those.
    """
    partial = partial or path.with_name(f".forge-{os.urandom(4).hex()}.part")
    try:
        yield partial
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write(path: Path, content: bytes | Iterable[bytes], *, durable: bool = False) -> None:
    """A `durable` file is on the disk before it gets its name, so that it also survives a power cut."""
    with replacing(path) as partial, partial.open("xb") as file:
        file.writelines([content] if isinstance(content, bytes) else content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
