"""Turn the bytes of users' files and of programs' output into text."""

import codecs
import io
import json


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Decode invalid bytes as cp1252, as released versions did. This keeps the µ and ± of a file saved on Windows."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("forge-windows-1252", _as_windows_1252)


def open_text(data: bytes, *, newline: str | None = None) -> io.TextIOWrapper:
    """The standard library tells UTF-8, UTF-16 and UTF-32 apart. `newline` is as for `open`."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "forge-windows-1252", newline)
