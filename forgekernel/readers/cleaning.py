"""Turn raw output into UTF-8 lines without colour codes, progress bars or ncu's report.

The text stays in bytes: as a str, one emoji would make it four times as large.
"""

import codecs
import io
import re
from collections.abc import Iterator

from forgekernel.util.text import open_text

_CHUNK_CHARACTERS = 2**17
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


def _as_utf8(output: bytes) -> Iterator[bytes]:
    """In chunks that end with a line, unless that line is very long. Then they end before a colour code."""
    rest = ""
    with open_text(output, newline="\n") as text:
        while read := text.read(_CHUNK_CHARACTERS):
            chunk = rest + read + text.readline(_CHUNK_CHARACTERS)
            cut = len(chunk) if chunk.endswith("\n") else max(chunk.rfind("\r", -600), chunk.rfind("\x1b", -600))
            chunk, rest = (chunk[:cut], chunk[cut:]) if cut > 0 else (chunk, "")
            yield chunk.encode()
    yield rest.encode()
