"""Read and write baselines, each as one immutable JSON file."""

import contextlib
import os
import re
import secrets
from dataclasses import dataclass
from pathlib import Path

import msgspec

from forgekernel.archive.records import SCHEMA_VERSION, Baseline
from forgekernel.errors import UsageError
from forgekernel.util import config_files
from forgekernel.util.atomic_write import write_file
from forgekernel.util.folders import list_folder
from forgekernel.util.garbage import no_collection
from forgekernel.workspace import Operator


@dataclass(frozen=True)
class Stored:
    baseline: Baseline
    path: Path


def _content(baseline: Baseline) -> bytes:
    return msgspec.json.format(msgspec.json.encode(baseline), indent=1) + b"\n"


def read_record(path: Path) -> Baseline:
    # A file that is exactly as this version writes it has no repeated key, and looking for one takes most of the time.
    with contextlib.suppress(UsageError, ValueError, msgspec.DecodeError, RecursionError):
        content = config_files.read_bytes(path)
        baseline = msgspec.json.decode(content, type=Baseline)
        if baseline.schema_version <= SCHEMA_VERSION and content == _content(baseline):
            return baseline
    try:
        data = config_files.read_json(path)
    except UsageError as error:
        raise _damaged(str(error)) from None
    config_files.check_version(data, SCHEMA_VERSION, path)
    try:
        return msgspec.convert(data, Baseline)
    except msgspec.ValidationError as error:
        raise _damaged(f"{path} is not a baseline record: {error}.") from None


def _damaged(cause: str) -> UsageError:
    # Skipping a damaged record would silently make an older one the target.
    return UsageError(f"{cause} Restore it from version control, or move it out of the archive.")


def files_in(folder: Path) -> list[Path]:
    return list_folder(folder, "[!.]*.json")


@no_collection()
def read_all(operator: Operator) -> list[Stored]:
    """The workspace's records and then those that ship with the card, each newest first."""
    folders = [operator.archive_folder, *([operator.card_folder / "baselines"] if operator.card_folder else [])]
    records: list[Stored] = []
    for folder in dict.fromkeys(folders):
        found = [Stored(read_record(path), path) for path in files_in(folder)]
        records += sorted(found, key=lambda stored: stored.baseline.created, reverse=True)
    return records


def ensure_writable(operator: Operator) -> None:
    """Called before measuring, so that minutes of work are not lost at the end."""
    folder = operator.archive_folder
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UsageError(f"Cannot write baselines under {nearest}. Make it a writable folder, or work elsewhere.")


def write(operator: Operator, baseline: Baseline) -> Path:
    hardware = "-".join(re.findall(r"[a-z0-9]+", (baseline.hardware or "").lower()))[:40]
    stamp = re.sub(r"\D", "", baseline.created)[:14]
    path = operator.archive_folder / f"{baseline.role}-{hardware}-{stamp}-{secrets.token_hex(2)}.json"
    job = baseline.runs[-1].job if baseline.runs else None
    remedy = f" Once that is fixed, `forge jobs collect {job}` archives it." if job else ""
    write_file(path, _content(baseline), f"The reading was {baseline.ms:.6g} ms.{remedy}")
    return path
