"""Keep copies of a client's files. Contents are stored once by digest, and each job's tree is laid out from them.

A tree never changes under a job that uses it. An idle one is reused, so that paths and build products last.
"""

import contextlib
import fcntl
import hashlib
import itertools
import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from ..protocol import codec
from ..protocol.agent import Manifest

_STATE = "tree.json"


@dataclass(frozen=True)
class _Tree:
    schema_version: ClassVar[int] = 1
    jobs: list[str]
    # Whether one job has exclusive use of the tree.
    alone: bool
    manifest: Manifest
    # The size and time of each file when it was laid out.
    stamps: dict[str, list[int] | None]


class Mirror:
    def __init__(self, root: Path, is_over: Callable[[str], bool]) -> None:
        self._root, self._blobs, self._is_over = root, root / "blobs", is_over

    def missing(self, manifest: Manifest) -> list[str]:
        self._blobs.mkdir(parents=True, exist_ok=True)
        stored = {blob.name for blob in self._blobs.iterdir()}
        return sorted({digest for kind, digest in manifest.values() if kind != "link"} - stored)

    def put(self, upload: str, digest: str, offset: int, data: bytes, last: bool) -> None:
        """Content that does not match its digest is dropped: the file was edited on the way."""
        partial = self._blobs / f".{digest}.{upload}"
        try:
            with os.fdopen(os.open(partial, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
                file.seek(offset)
                file.write(data)
                if not last:
                    return
                file.seek(0)
                whole = hashlib.file_digest(file, "sha256").hexdigest() == digest
        except OSError:
            partial.unlink(missing_ok=True)
            raise
        if whole:
            partial.replace(self._blobs / digest)
        partial.unlink(missing_ok=True)

    def lay_out(self, client: str, job: str, manifest: Manifest, alone: bool) -> Path:
        """Return the job's tree. With `alone`, the job has the tree to itself, and later calls update it in place."""
        with self._locked():
            slots = self._root / "trees" / client
            states = {slot: self._state(slot) for slot in sorted(slots.glob("*"))}
            own = [slot for slot, state in states.items() if job in state.jobs]
            same = [
                slot
                for slot, state in states.items()
                if state.jobs and not (alone or state.alone) and state.manifest == manifest
            ]
            idle = [slot for slot, state in states.items() if not state.jobs]
            new = (slots / str(number) for number in itertools.count() if slots / str(number) not in states)
            slot = next(itertools.chain(own, same, idle, new))
            state = states.get(slot) or self._state(slot)
            if slot not in same:
                state = replace(state, manifest=manifest, stamps=self._update(slot / "files", state, manifest))
            codec.write(slot / _STATE, replace(state, jobs=sorted({*state.jobs, job}), alone=alone))
            return slot / "files"

    def _state(self, slot: Path) -> _Tree:
        state = codec.read(_Tree, slot / _STATE) or _Tree([], False, {}, {})
        return replace(state, jobs=[job for job in state.jobs if not self._is_over(job)])

    def _update(self, tree: Path, state: _Tree, manifest: Manifest) -> dict[str, list[int] | None]:
        """Update the tree and return each file's stamp, which reveals later changes by a job or a failed update."""
        tree.mkdir(parents=True, exist_ok=True)
        # Nothing may be written or removed through a link, which can lead into the user's own files.
        for parent in sorted({parent for name in (*state.manifest, *manifest) for parent in Path(name).parents}):
            if (tree / parent).is_symlink() or (tree / parent).is_file():
                (tree / parent).unlink()
        for name in state.manifest.keys() - manifest.keys():
            _remove(tree / name)
            with contextlib.suppress(OSError):
                os.removedirs((tree / name).parent)
        stamps = {}
        for name, (kind, content) in manifest.items():
            path = tree / name
            if state.manifest.get(name) != [kind, content] or state.stamps[name] != _stamp(path):
                _remove(path)
                path.parent.mkdir(parents=True, exist_ok=True)
                if kind == "link":
                    path.symlink_to(content)
                else:
                    shutil.copyfile(self._blobs / content, path)
                    path.chmod(0o755 if kind == "program" else 0o644)
            stamps[name] = _stamp(path)
        tree.mkdir(exist_ok=True)
        return stamps

    def prune(self, age_s: float) -> None:
        with self._locked():
            wanted = set()
            for slot in list(self._root.glob("trees/*/*")):
                state = self._state(slot)
                if state.jobs or time.time() - slot.stat().st_mtime < age_s:
                    wanted |= {content for _, content in state.manifest.values()}
                else:
                    shutil.rmtree(slot, ignore_errors=True)
            for blob in list(self._blobs.glob("*")):
                # A recent blob may belong to a tree that is about to be laid out.
                with contextlib.suppress(FileNotFoundError):
                    if blob.name not in wanted and time.time() - blob.stat().st_mtime >= min(age_s, 3600):
                        blob.unlink()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with (self._root / "trees.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _stamp(path: Path) -> list[int] | None:
    try:
        stat = path.lstat()
    except OSError:
        return None
    return [stat.st_size, stat.st_mtime_ns]


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        path.unlink()
    # Python validates bytecode by size and whole seconds, so after a quick edit it could run the old code.
    for compiled in path.parent.glob(f"__pycache__/{path.stem}.*.pyc") if path.suffix == ".py" else ():
        compiled.unlink()
