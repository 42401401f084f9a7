"""Turns raw output into UTF-8 lines without colour codes, progress bars or ncu's report.

The text stays in bytes: as a str, one emoji would make it four times as large.
"""

import codecs
import io
import re
from collections.abc import Iterator

from forgekernel.util.config_files import WIDE_MARKS

_CHUNK_BYTES = 2**17
_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\([A-Z]|[78=>])")
_PROGRESS_BAR = re.compile(rb"^[^\n{]{0,200}?(?:\d%\||\dit \[\d\d:)[^\]\n]{0,1000}\]?", re.M)
_NCU_ROW = re.compile(
    rb'^(?:==(?:PROF|WARNING|ERROR)==|"(?:ID"[,;]"Process ID|\d*"[,;]"\d*)"[,;]"[^"\n]*"[,;]").*', re.M
)
_NCU_TEXT_ROW = re.compile(rb"^ +(?:Duration|\w+__\w+\.\w+) {2,}[a-z]+ {2,}[\d.,]+ *$", re.M)


def clean(output: bytes) -> bytes:
    has_ncu = b'"Process ID"' in output or b"==PROF==" in output or b"==ERROR==" in output
    cleaned = io.BytesIO()
    for chunk in _as_utf8(output):
        chunk = chunk.replace(codecs.BOM_UTF8, b"").replace(b"\0", b"")
        if b"\x1b" in chunk:
            chunk = _ESCAPE.sub(b"", chunk)
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if b"%|" in chunk or b"it [" in chunk:
            chunk = _PROGRESS_BAR.sub(b"", chunk)
        if has_ncu:
            chunk = _NCU_ROW.sub(b"", chunk)
        if b"    Duration" in chunk or b"gpu__time" in chunk:
            chunk = _NCU_TEXT_ROW.sub(b"", chunk)
        cleaned.write(chunk)
    return cleaned.getvalue()


def decode(piece: bytes) -> str:
    """Text that is not UTF-8 is taken as Latin-1, which keeps its µ and ±."""
    try:
        return piece.decode()
    except UnicodeDecodeError:
        escaped = piece.decode(errors="surrogateescape")
        return escaped.translate({0xDC00 + byte: byte for byte in set(piece) if byte > 127})


def _as_utf8(output: bytes) -> Iterator[bytes]:
    encoding = _wide_encoding(output)
    if encoding is None:
        start = 0
        while start < len(output):
            end = _chunk_end(output, start)
            yield output[start:end]
            start = end
        return
    pieces = (output[start : start + _CHUNK_BYTES] for start in range(0, len(output), _CHUNK_BYTES))
    rest = ""
    for text in codecs.iterdecode(pieces, encoding, errors="replace"):
        cut = text.rfind("\n") + 1 or len(text)
        yield (rest + text[:cut]).encode()
        rest = text[cut:]
    yield rest.encode()


def _chunk_end(output: bytes, start: int) -> int:
    """The next place, a chunk further on, that splits no line if possible and no colour code in any case."""
    least, most = start + _CHUNK_BYTES, start + 2 * _CHUNK_BYTES
    if (newline := output.find(b"\n", least, most)) >= 0:
        return newline + 1
    return max(output.rfind(b"\r", least, most), output.rfind(b"\x1b", least, most), least)


def _wide_encoding(output: bytes) -> str | None:
    head = output[:64]
    if b"\0" not in head:
        return None
    for mark, encoding in WIDE_MARKS:
        if head.startswith(mark):
            return encoding
    if not any(head[1::2]) and all(head[::2]):
        return "utf-16-le"
    return "utf-16-be" if not any(head[::2]) and all(head[1::2]) else None
