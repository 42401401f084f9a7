"""Write a report atomically, and refuse to overwrite a file that is not one of forge's reports."""

import re
from collections.abc import Iterable
from pathlib import Path

from forgekernel.errors import UsageError
from forgekernel.util.atomic_write import write_file

_HEAD_BYTES = 512


def ensure_replaceable(path: Path, mark: str) -> None:
    """`mark` is a pattern for the start of a file of this format that forge wrote."""
    try:
        if not path.exists():
            return
        if not path.is_file():
            raise UsageError(f"{path} is not a plain file. Name a file to write.")
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    if head and not re.match(mark.encode(), head):
        raise UsageError(f"{path} is not a report of forge, so it was left as it is. Move it, or write elsewhere.")


def write_report(path: Path, text: str | Iterable[str], mark: str) -> None:
    ensure_replaceable(path, mark)
    parts = [text] if isinstance(text, str) else text
    write_file(path.resolve(), (part.encode(errors="replace") for part in parts), "Choose another place.")
