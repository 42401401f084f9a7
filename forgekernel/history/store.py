"""Read and write history, as one JSON Lines file for each operator and run.

No two machines write the same file, so history folders can be merged by copying.
"""

import codecs
import contextlib
import datetime
import hashlib
import json
import re
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from forgekernel.errors import UsageError
from forgekernel.history.records import SCHEMA_VERSION, Acceptance, Point
from forgekernel.util import config_files
from forgekernel.util.atomic_write import write_file
from forgekernel.util.folders import list_folder
from forgekernel.util.garbage import no_collection

Record = Point | Acceptance

_DECODER: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)


@dataclass
class Stored:
    points: list[Point] = field(default_factory=list)
    acceptances: list[Acceptance] = field(default_factory=list)

    @property
    def records(self) -> list[Record]:
        return [*self.points, *self.acceptances]


def identity(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]


def new_run(created: str) -> str:
    stamp = re.sub(r"\D", "", created)
    return f"{stamp[:8]}-{stamp[8:14]}-{secrets.token_hex(3)}"


def folders_in(folder: Path) -> list[str]:
    """The names that may be operators'. At the top of a volume, `lost+found` is closed to all but root."""
    return [each.name for each in list_folder(folder, "[!.]*") if each.name != "lost+found"]


def operators_in(folder: Path) -> list[str]:
    return [name for name in folders_in(folder) if files_of(folder, name)]


def files_of(folder: Path, op: str) -> list[Path]:
    return list_folder(folder / op, "[!.]*.jsonl")


def read(
    folder: Path, ops: Iterable[str], limit_gb: float, on_point: Callable[[Point], None] = lambda point: None
) -> Stored:
    """Read the operators' records, without duplicates. `on_point` gets each point before the next file is read."""
    files = [path for op in ops for path in files_of(folder, op)]
    _require_within(limit_gb, folder, files)
    stored, seen = Stored(), set[str]()
    with no_collection():
        for record in (each for path in files for each in read_file(path) if each.id not in seen):
            seen.add(record.id)
            if isinstance(record, Point):
                on_point(record)
                stored.points.append(record)
            else:
                stored.acceptances.append(record)
    return stored


def _require_within(limit_gb: float, folder: Path, files: Sequence[Path]) -> None:
    size_bytes = 0
    for path in files:
        with contextlib.suppress(OSError):  # Reading the file names the cause.
            size_bytes += path.stat().st_size
        if size_bytes > limit_gb * 1e9:
            raise UsageError(
                f"The history to read from {folder} is over the limit of {limit_gb:g} GB. Move the oldest files "
                "elsewhere (their names begin with their date), or raise `history_limit_gb` in forge.toml."
            )


def as_utf8(content: bytes) -> bytes:
    """Undo what an editor or a shell on Windows does to a JSON file: it adds a BOM, or saves the file as UTF-16."""
    encoding = json.detect_encoding(content)
    if not encoding.startswith("utf-8"):
        content = content.decode(encoding).encode()
    # Files that were joined have a BOM where each of them began.
    return content.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")


def _content(path: Path) -> bytes:
    try:
        return as_utf8(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read the history file {path}: {error.strerror}.") from None
    except UnicodeError as error:
        raise UsageError(f"The history file {path} is not text: {error}. Restore it from version control.") from None


def read_file(path: Path) -> list[Record]:
    content = _content(path)
    with contextlib.suppress(msgspec.DecodeError, ValueError):
        records = _DECODER.decode_lines(content)
        for each in records:
            require_time_zone("created", each.created)
        if all(each.schema_version <= SCHEMA_VERSION for each in records):
            return records
    return [_read_line(line, path, number) for number, line in enumerate(content.split(b"\n"), 1) if line.strip()]


def require_time_zone(field: str, time: str) -> None:
    """Raises ValueError unless `time` can be compared with other times."""
    if datetime.datetime.fromisoformat(time).tzinfo is None:
        raise ValueError(f"`{field}` has no time zone")


def _read_line(line: bytes, path: Path, number: int) -> Record:
    try:
        data = msgspec.json.decode(line, type=dict)
        config_files.check_version(data, SCHEMA_VERSION, path)
        record = _DECODER.decode(line)
        require_time_zone("created", record.created)
        return record
    except (msgspec.DecodeError, ValueError) as error:
        # Skipping the line could silently drop the night that a regression is measured from.
        raise UsageError(
            f"Line {number} of {path} is not a history record: {error}. Restore the file from version control, "
            "or remove that line."
        ) from None


def write(folder: Path, records: Sequence[Record]) -> None:
    """Add the records that their files do not have yet. Each file is replaced atomically."""
    files: dict[Path, list[Record]] = {}
    for each in records:
        name = each.run if isinstance(each, Point) else f"accepted-{each.id}"
        files.setdefault(folder / file_name(each.key.op) / f"{file_name(name)}.jsonl", []).append(each)
    for path, new in files.items():
        # Old lines keep their bytes, with any field that a later forge has added.
        known = {each.id for each in read_file(path)} if path.is_file() else set()
        lines = [msgspec.json.encode(each) for each in new if each.id not in known]
        if lines:
            old = [_content(path).rstrip()] if known else []
            write_file(path, b"\n".join([*old, *lines, b""]))


def file_name(name: str) -> str:
    """A name from a merged file must not lead out of the folder."""
    return re.sub(r"^\.|^$|[/\0]", "_", name)
