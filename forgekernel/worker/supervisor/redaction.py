"""Keep the values of a backend's `env` out of logs and records, by putting `<env:NAME>` in their place."""

import os
import re
from collections.abc import Mapping
from typing import TypeVar

from ..protocol import codec

T = TypeVar("T")

# A shorter value, or a number, would be found in text that has nothing to do with it.
_SHORTEST = 6
_NUMBERS = re.compile(r"[\d.,]+")
# The keys of results and records whose text may quote a log. The others are names, which must stay as they are.
_PROSE = {"traceback", "failure", "reason", "reasons", "log", "missing", "notes", "raw_stdout", "read_from"}


class Redactor:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._tokens = {
            os.fsencode(value): f"<env:{name}>".encode()
            for name, value in env.items()
            if len(value) >= _SHORTEST and not _NUMBERS.fullmatch(value)
        }
        self._pattern = re.compile(b"|".join(map(re.escape, sorted(self._tokens, key=len, reverse=True))))

    def __bool__(self) -> bool:
        return bool(self._tokens)

    def hide(self, data: bytes) -> bytes:
        return self._pattern.sub(lambda found: self._tokens[found[0]], data) if self else data

    def restore(self, data: bytes) -> bytes:
        for value, token in self._tokens.items():
            data = data.replace(token, value)
        return data

    def hide_so_far(self, data: bytes) -> tuple[bytes, bytes]:
        """Split a stream's data into a redacted part to write now, and a tail that may be the start of a secret."""
        starts = range(max(0, len(data) - max(map(len, self._tokens), default=0)), len(data))
        cut = next((at for at in starts if any(value.startswith(data[at:]) for value in self._tokens)), len(data))
        for found in self._pattern.finditer(data) if cut < len(data) else ():
            if found.start() < cut < found.end():
                cut = found.start()
        return self.hide(data[:cut]), data[cut:]

    def hide_in_text(self, text: str) -> str:
        return self.hide(text.encode(errors="replace")).decode(errors="replace") if self else text

    def hide_in_message(self, message: T) -> T:
        return codec.rewrite(message, self.hide_in_prose) if self else message

    def hide_in_prose(self, data: object, is_prose: bool = False) -> object:
        """Redact the free-text fields in the JSON form of any record."""
        if isinstance(data, dict):
            return {key: self.hide_in_prose(value, is_prose or key in _PROSE) for key, value in data.items()}
        if isinstance(data, list | tuple):
            return [self.hide_in_prose(each, is_prose) for each in data]
        return self.hide_in_text(data) if isinstance(data, str) and is_prose else data
