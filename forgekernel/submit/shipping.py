"""Bring a host's copy of the client's files up to date, sending only the contents that it lacks."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from forgekernel.errors import JobFailed, UsageError
from forgekernel.submit import listing
from forgekernel.submit.host import Host
from forgekernel.submit.interface import Progress
from forgekernel.worker.protocol import codec
from forgekernel.worker.protocol.agent import Manifest, Piece

_CHUNK_BYTES = 1 << 22
_TRIES = 3
# A file that changed this recently could change again within one tick of its timestamp.
_SETTLED_NS = 2 * 10**9


# By path: the file's size, two times and inode, and then its digest.
_Known = dict[str, tuple[int, int, int, int, str]]


@dataclass(frozen=True)
class _Digests:
    schema_version: ClassVar[int] = 1
    files: _Known


class Shipper:
    def __init__(self, host: Host) -> None:
        self._host, self._workspace = host, host.workspace
        self._client = hashlib.sha256(os.fsencode(host.workspace.root)).hexdigest()[:12]

    def ship(self, jobs: Iterable[str], named: set[Path], progress: Progress, *, alone: bool = False) -> dict[str, str]:
        """Send the files, and return the root of each job's copy. Files keep their absolute paths below that root."""
        manifest, trees = self._manifest(named), {}
        for job in jobs:
            for _ in range(_TRIES):
                answer = self._host.agent.stage(self._client, job, manifest, alone)
                if isinstance(answer, list):
                    self._upload(job, manifest, answer, progress)
                    answer = self._host.agent.stage(self._client, job, manifest, alone)
                if isinstance(answer, str):
                    trees[job] = answer
                    break
                # A file changed while it was being sent.
                manifest = self._manifest(named)
            else:
                raise JobFailed(
                    "Files of the workspace keep changing while they are sent. Have git ignore those that a running "
                    "program writes.",
                    retryable=False,
                )
        return trees

    def _manifest(self, named: set[Path]) -> Manifest:
        # History grows with every command, and no job reads it.
        history = self._workspace.history_folder()
        tree = listing.working_tree(self._workspace)
        entries: dict[Path, str | None] = {
            path: self._link(path) for path in tree if path.suffix != ".jsonl" or path.parent.parent != history
        }
        extra = {each for file in named if file not in entries for each in listing.with_neighbours(file)}
        parents = {parent for path in extra for parent in path.parents}
        entries = dict.fromkeys(extra) | {path: link for path, link in entries.items() if path not in parents}
        if self._host.sees_workspace:
            # Build products and data are too large to copy, and can be read where they are.
            links = {path: str(path) for path in listing.ignored(self._workspace)}
            entries = {path: link for path, link in entries.items() if links.keys().isdisjoint(path.parents)} | links
        store = self._workspace.state_folder() / "digests.json"
        stored = codec.read(_Digests, store)
        known = stored.files if stored else {}
        manifest, kept = {}, _Known()
        for path, link in entries.items():
            with contextlib.suppress(FileNotFoundError):
                manifest[str(path)[1:]] = ["link", link] if link else _file_entry(path, known, kept)
        if kept != known:
            with contextlib.suppress(OSError):
                codec.write(store, _Digests(kept))
        return manifest

    def _link(self, path: Path) -> str | None:
        """Return a link's target, or None to send the path as a file.

        A link to a file outside the workspace is copied.
        """
        if not path.is_symlink():
            return None
        target = Path(os.path.realpath(path))
        if target.is_relative_to(self._workspace.root):
            return os.path.relpath(target, path.parent)
        return None if target.is_file() else str(target)

    def _upload(self, job: str, manifest: Manifest, digests: list[str], progress: Progress) -> None:
        paths = {content: Path("/", name) for name, (_, content) in manifest.items()}
        batch, size_bytes, sent_bytes = [], 0, 0
        for digest in digests:
            for piece in _pieces(paths[digest], digest):
                batch.append(piece)
                if (size_bytes := size_bytes + len(piece.data)) >= _CHUNK_BYTES:
                    progress(f"sending {paths[digest].name} ({sent_bytes >> 20} MB so far)")
                    self._host.agent.put(job, batch)
                    batch, size_bytes, sent_bytes = [], 0, sent_bytes + size_bytes
        self._host.agent.put(job, batch)


def _file_entry(path: Path, known: _Known, kept: _Known) -> list[str]:
    stat = path.stat()
    stamp = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino
    if (earlier := known.get(str(path))) and earlier[:4] == stamp:
        digest = earlier[4]
    else:
        try:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except PermissionError:
            raise UsageError(f"Cannot read {path} to send it. Make it readable, or have git ignore it.") from None
    if time.time_ns() - stat.st_ctime_ns > _SETTLED_NS:
        kept[str(path)] = (*stamp, digest)
    return ["program" if stat.st_mode & 0o100 else "file", digest]


def _pieces(path: Path, digest: str) -> Iterator[Piece]:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        last = False
        while not last:
            offset, data = file.tell(), file.read(_CHUNK_BYTES)
            last = len(data) < _CHUNK_BYTES
            yield Piece(digest, offset, data, last)
