"""Read and validate TOML and JSON files in any usual encoding, naming each mistake and suggesting misspelt keys."""

import ast
import collections
import difflib
import json
import math
import re
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from forgekernel.errors import UsageError
from forgekernel.util.text import open_text

T = TypeVar("T")

_MAX_BYTES = 1 << 26
_MAX_NESTING = 200
_SURROGATE = re.compile("[\ud800-\udfff]")


def listed(names: Sequence[str]) -> Sequence[str]:
    if isinstance(names, str) and names:
        raise UsageError(f"Give a list of names, such as [{names!r}], and not a string.")
    return names


def suggestion(word: str, known: Iterable[str]) -> str:
    """The sentence that follows a complaint about an unknown name."""
    names = list(known)
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{path} is over the limit of {_MAX_BYTES >> 20} MB. Is it the right file?")
    return data


def _text(path: Path) -> str:
    return open_text(read_bytes(path)).read()


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_text(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None


def read_json(path: Path) -> dict[str, Any]:
    """One object, as JSON or as Python prints a dict."""

    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            [(key, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
            raise UsageError(f"{path} gives {key!r} twice. Keep one.")
        return found

    def literal(node: ast.expr) -> Any:
        if isinstance(node, ast.Dict):
            keys = [str(ast.literal_eval(key or "")) for key in node.keys]
            return once_each(list(zip(keys, map(literal, node.values), strict=True)))
        return [literal(item) for item in node.elts] if isinstance(node, ast.List) else ast.literal_eval(node)

    text = _text(path)
    try:
        data = json.loads(text, object_pairs_hook=once_each)
    except (ValueError, RecursionError) as error:
        try:
            data = literal(ast.parse(text.strip(), mode="eval").body)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            cause = f"it nests deeper than {_MAX_NESTING}" if isinstance(error, RecursionError) else error
            raise UsageError(f"{path} is not valid JSON: {cause}.") from None
    if not isinstance(data, dict):
        raise UsageError(f"{path} must hold one JSON object, in braces.")
    return data


def merged(base: Any, top: Any) -> Any:
    """Merge tables key by key. Any other value of `top` replaces that of `base`."""
    if isinstance(base, dict) and isinstance(top, dict):
        return base | {key: merged(base.get(key), value) for key, value in top.items()}
    return top


def check_version(data: dict[str, Any], newest: int, source: object) -> None:
    version = data.get("schema_version")
    if isinstance(version, int) and version > newest:
        raise UsageError(f"{source} has schema_version {version}, and this forge reads up to {newest}. Upgrade forge.")


def convert(data: Any, kind: type[T], source: object) -> T:
    _inspect(data, msgspec.inspect.type_info(kind), source, ())
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"{source}: {str(error).replace('`$.', '`')}.") from None


def _inspect(data: Any, kind: msgspec.inspect.Type | None, source: object, path: tuple[str, ...]) -> None:
    """Find what msgspec would let through or word poorly: numbers that are not finite, and unknown keys."""
    if len(path) > _MAX_NESTING:
        raise UsageError(f"{source} nests deeper than {_MAX_NESTING}.")
    if isinstance(data, float) and not math.isfinite(data):
        raise UsageError(f"{source}: `{'.'.join(path)}` is {data}. Give a finite number, or leave it out.")
    if _SURROGATE.search(data if isinstance(data, str) else "") or _SURROGATE.search(path[-1] if path else ""):
        raise UsageError(f"{source}: `{'.'.join(path)}` is not valid text: it holds half of a \\u escape pair.")
    if isinstance(kind, msgspec.inspect.UnionType):
        kind = next((each for each in kind.types if not isinstance(each, msgspec.inspect.NoneType)), None)
    if isinstance(kind, msgspec.inspect.LiteralType) and isinstance(data, str) and data not in kind.values:
        raise UsageError(
            f"{source}: `{'.'.join(path)}` cannot be {data!r}. Choose from: {', '.join(map(str, kind.values))}."
        )
    if isinstance(data, dict) and isinstance(kind, msgspec.inspect.ListType):
        name = ".".join(path)
        raise UsageError(f"{source}: `{name}` must be a list. In TOML, head each of its tables [[{name}]].")
    if isinstance(data, list):
        for index, item in enumerate(data):
            _inspect(item, getattr(kind, "item_type", None), source, (*path, str(index)))
    elif isinstance(data, dict) and isinstance(kind, msgspec.inspect.StructType | msgspec.inspect.DataclassType):
        fields = {field.encode_name: field.type for field in kind.fields}
        for key, value in data.items():
            if key not in fields:
                raise UsageError(f"{source}: unknown key `{'.'.join((*path, key))}`. {suggestion(key, fields)}")
            _inspect(value, fields[key], source, (*path, key))
        for field in (each for each in kind.fields if path and each.required and each.encode_name not in data):
            choices = ", ".join(map(str, getattr(field.type, "values", ())))
            remedy = f"Choose from: {choices}." if choices else "Add it."
            raise UsageError(f"{source}: `{'.'.join((*path, field.encode_name))}` is missing. {remedy}")
    elif isinstance(data, dict):
        for key, value in data.items():
            _inspect(value, getattr(kind, "value_type", None), source, (*path, str(key)))
