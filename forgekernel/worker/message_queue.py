"""Pass messages between a client and a job that stays, as numbered files in the job's folder."""

from pathlib import Path
from typing import Generic, TypeVar

from .protocol import codec

T = TypeVar("T")


class MessageQueue(Generic[T]):
    """The messages of one kind, from either end: the writer posts them, and the reader takes them."""

    def __init__(self, folder: Path, kind: type[T], count: int = 0) -> None:
        self._folder, self._kind, self._count = folder, kind, count

    @property
    def _next(self) -> Path:
        return self._folder / f"{self._kind.__name__}-{self._count}.json"

    def post(self, message: T) -> None:
        codec.write(self._next, message)
        self._count += 1

    def waiting(self) -> bool:
        return self._next.exists()

    def take(self) -> T | None:
        """The file is removed, because a request's seed would tell a candidate the inputs to come."""
        if not self.waiting():
            return None
        message = codec.loads(self._kind, self._next.read_bytes())
        self._next.unlink()
        self._count += 1
        return message
