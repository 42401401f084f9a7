"""Write and read a cache file: a zip of `manifest.json`, Triton's cache in `triton/`, and torch's in `inductor/`."""

import contextlib
import hashlib
import json
import re
import stat
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from ..protocol import codec
from ..protocol.caches import CacheLabel
from . import Refusal

FORMAT, VERSION = "forge-warmup", 1
MANIFEST = "manifest.json"
PARTS = ("triton", "inductor")

_SCRATCH = re.compile(r"(^|/)(locks/|tmp\.|\.|__pycache__/)|\.(lock|tmp)$")
_MAX_MEMBER_BYTES = 1 << 30
# zipfile raises RuntimeError for encryption and for an unknown method; the last four mean JSON of the wrong shape.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_MISSHAPEN = (ValueError, KeyError, TypeError, AttributeError)


def is_group(name: str) -> bool:
    """Whether this is a group file, in which Triton lists a kernel's files by absolute path.

    The archive stores their bare names instead.
    """
    return PurePosixPath(name).match("__grp__*.json")


def pack(folder: Path, file: Path, label: CacheLabel) -> None:
    checksums = {}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(path for part in PARTS for path in (folder / part).rglob("*")):
            name = path.relative_to(folder).as_posix()
            if path.is_symlink() or not path.is_file() or _SCRATCH.search(name):
                continue
            data = path.read_bytes()
            if is_group(name):
                children = json.loads(data)["child_paths"]
                data = json.dumps({"child_paths": {key: Path(each).name for key, each in children.items()}}).encode()
            archive.writestr(name, data)
            checksums[name] = hashlib.sha256(data).hexdigest()
        manifest = {"format": FORMAT, "schema_version": VERSION, "made_on": codec.encode(label), "sha256": checksums}
        archive.writestr(MANIFEST, json.dumps(manifest, indent=1))


class Archive:
    """Opening checks the manifest and the names. `verify` reads the rest."""

    def __init__(self, file: Path) -> None:
        self._name = file.name
        with self._undamaged():
            self._zip = zipfile.ZipFile(file)
            for member in self._zip.infolist():
                self._require_inside(member)
            if MANIFEST not in self._zip.namelist():
                raise ValueError("it has no manifest")
            text = self._zip.read(MANIFEST)
            manifest = json.loads(text)
            if (manifest["format"], manifest["schema_version"]) != (FORMAT, VERSION):
                raise Refusal(
                    f"{self._name} has the format {manifest['format']} {manifest['schema_version']}, and this forge "
                    f"reads {FORMAT} {VERSION}. Load it with the forge that made it, or make it again."
                )
            self.identity = hashlib.sha256(text).hexdigest()
            self.label = _checked_label(manifest["made_on"])
            self.checksums: dict[str, str] = dict(manifest["sha256"])
            if sorted(self._zip.namelist()) != sorted([MANIFEST, *self.checksums]):
                raise ValueError("its files are not those that its manifest lists")
            if any(str(parent) in self.checksums for name in self.checksums for parent in PurePosixPath(name).parents):
                raise ValueError("one name is both a file and a folder")

    def close(self) -> None:
        self._zip.close()

    @contextlib.contextmanager
    def _undamaged(self) -> Iterator[None]:
        try:
            yield
        except (*_DAMAGE, *_MISSHAPEN) as error:
            cause = f"{error.args[0]} is missing" if isinstance(error, KeyError) else str(error) or "it ends early"
            raise Refusal(
                f"{self._name} is damaged, or not made by `forge warmup`: {cause}. Copy it or make it again."
            ) from None

    def _leads_outside(self, what: str) -> Refusal:
        return Refusal(f"{self._name} holds {what}, which could lead outside the cache. Do not use this file.")

    def _require_inside(self, member: zipfile.ZipInfo) -> None:
        top, *rest = member.filename.split("/")
        if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG):
            raise self._leads_outside(f"the link or special file {member.filename!r}")
        if member.filename != MANIFEST and not (top in PARTS and rest and all(map(_is_bare_name, rest))):
            raise self._leads_outside(f"the path {member.filename!r}")
        if member.file_size > _MAX_MEMBER_BYTES:
            raise ValueError(f"{member.filename} claims {member.file_size} bytes")

    def verify(self) -> None:
        for name in self.checksums:
            self.read(name, Path())

    def read(self, name: str, folder: Path) -> bytes:
        """A member's checked content, as it must be when it lies in `folder`."""
        with self._undamaged():
            data = self._zip.read(name)
            if hashlib.sha256(data).hexdigest() != self.checksums[name]:
                raise ValueError(f"{name} fails its checksum")
            if not is_group(name):
                return data
            children = json.loads(data)["child_paths"]
            for child in children.values():
                if not _is_bare_name(child):
                    raise self._leads_outside(f"a reference to {child!r}")
                if str(PurePosixPath(name).with_name(child)) not in self.checksums:
                    raise KeyError(child)
            return json.dumps({"child_paths": {key: str(folder / child) for key, child in children.items()}}).encode()


def _is_bare_name(name: str) -> bool:
    return name not in ("", ".", "..") and not set(name) & set("/\\\0") and len(name.encode()) < 256


def _checked_label(data: object) -> CacheLabel:
    with contextlib.suppress(codec.DecodeError):
        label = codec.decode(CacheLabel, data)
        if all(name.partition(".")[0].isidentifier() for name in label.packages):
            return label
    raise ValueError("its label is not valid")
