"""Convert messages to JSON and back, and check each value against the annotation of its field.

A field that is empty by default is left out while it is empty, and unknown keys are ignored, so a message can gain such
a field and keep its version. A class variable is a tag: it is always written, and must match if it is there.
"""

import base64
import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable
from pathlib import Path
from types import NoneType, UnionType
from typing import ClassVar, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from .. import atomic_write

T = TypeVar("T")


class DecodeError(ValueError):
    """The data does not have the form of the message."""


@functools.cache
def _annotations(kind: type) -> tuple[dict[str, object], dict[str, object]]:
    """The types of a class's fields, and the values of its tags."""
    hints = get_type_hints(kind)
    tags = {name: getattr(kind, name) for name, hint in hints.items() if get_origin(hint) is ClassVar}
    return {name: hint for name, hint in hints.items() if name not in tags}, tags


def encode(value: object) -> object:
    if dataclasses.is_dataclass(value):
        kind: type = type(value)
        encoded = dict(_annotations(kind)[1])
        for field in dataclasses.fields(value):
            item = getattr(value, field.name)
            if item or (item != field.default and field.default_factory is dataclasses.MISSING):
                encoded[field.name] = encode(item)
        return encoded
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def decode(kind: type[T], data: object) -> T:
    return cast(T, decode_as(kind, data))


def decode_as(hint: object, data: object) -> object:
    """Like `decode`, for an annotation that is no class. The first member of a union that fits is taken."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        if data is None and NoneType in arguments:
            return None
        *others, last = (each for each in arguments if each is not NoneType)
        for member in others:
            with contextlib.suppress(DecodeError):
                return decode_as(member, data)
        return decode_as(last, data)
    if origin is list and isinstance(data, list):
        return [decode_as(arguments[0], item) for item in data]
    if origin is tuple and isinstance(data, list) and len(data) == len(arguments):
        return tuple(map(decode_as, arguments, data))
    if origin is dict and isinstance(data, dict):
        return {key: decode_as(arguments[1], item) for key, item in data.items()}
    if hint in (object, type(data)) or (hint, type(data)) == (float, int) or (origin is Literal and data in arguments):
        return data
    if hint is bytes and isinstance(data, str):
        return base64.b64decode(data)
    if isinstance(hint, type) and issubclass(hint, tuple) and isinstance(data, list):
        return _decode_fields(hint, dict(zip(_annotations(hint)[0], data, strict=False)))
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and isinstance(data, dict):
        return _decode_fields(hint, data)
    raise DecodeError(f"expected {getattr(hint, '__name__', hint)}, not {data!r:.60}")


def _decode_fields(kind: type, data: dict[str, object]) -> object:
    fields, tags = _annotations(kind)
    for name, tag in tags.items():
        if data.get(name, tag) != tag:
            raise DecodeError(f"{name} is {data[name]!r}, not {tag!r}")
    values = {name: decode_as(hint, data[name]) for name, hint in fields.items() if name in data}
    try:
        return kind(**values)
    except TypeError as error:
        raise DecodeError(str(error)) from None


def rewrite(message: T, change: Callable[[object], object]) -> T:
    """Apply a change to the message's JSON form, such as one that concerns all its paths."""
    return decode(type(message), change(encode(message)))


def dumps(message: object) -> bytes:
    return json.dumps(encode(message)).encode()


def loads(kind: type[T], text: bytes) -> T:
    return decode(kind, json.loads(text))


def write(file: Path, message: object) -> None:
    atomic_write.write(file, dumps(message))


def read(kind: type[T], file: Path) -> T | None:
    """None if the file is absent, torn by a power cut, being replaced on NFS, or of another version."""
    try:
        return loads(kind, file.read_bytes())
    except (OSError, ValueError):
        return None
