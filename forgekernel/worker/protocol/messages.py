"""Messages between a client and a job that stays, as numbered files in the job's folder."""

import json
from pathlib import Path

from .findings import Json

TO_JOB, TO_CLIENT = "order", "answer"


class Letters:
    """One direction, from either end: the writer posts and the reader takes."""

    def __init__(self, folder: Path, direction: str, count: int = 0) -> None:
        self._folder, self._direction, self._count = folder, direction, count

    @property
    def _next(self) -> Path:
        return self._folder / f"{self._direction}-{self._count}.json"

    def post(self, message: Json) -> None:
        partial = self._next.with_suffix(".part")
        partial.write_text(json.dumps(message, allow_nan=False))
        partial.replace(self._next)
        self._count += 1

    def waiting(self) -> bool:
        return self._next.exists()

    def take(self) -> Json | None:
        """The file is removed, because an order's seed would tell a candidate the inputs to come."""
        if not self.waiting():
            return None
        message: Json = json.loads(self._next.read_text())
        self._next.unlink()
        self._count += 1
        return message
