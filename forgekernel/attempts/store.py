"""Store each attempt as a JSON file, and keep one copy of each distinct source."""

import os
import secrets
import time
from pathlib import Path

import msgspec

from forgekernel.attempts.records import Attempt, Sources
from forgekernel.util.atomic_write import write_file
from forgekernel.worker.runtime.sources import source_hash
from forgekernel.workspace import Workspace


class AttemptStore:
    def __init__(self, workspace: Workspace, op: str, candidate: Path) -> None:
        self._root, self._candidate = workspace.root, candidate
        self._sources = workspace.state_folder("attempts", op, "sources")
        self.folder = self._sources.parent / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"

    def keep_sources(self, sources: Sources) -> str:
        """Copy the sources, keeping their layout, and return the path of the candidate's copy within the workspace."""
        files = {Path(os.path.normpath(self._candidate.parent / name)): text for name, text in sources.items()}
        top = os.path.commonpath([self._candidate.parent, *(file.parent for file in files)])
        folder = self._sources / source_hash(sources)
        for file, text in files.items():
            write_file(folder / file.relative_to(top), text)
        return str((folder / self._candidate.relative_to(top)).relative_to(self._root))

    def write(self, attempt: Attempt) -> None:
        content = msgspec.json.format(msgspec.json.encode(attempt), indent=1)
        write_file(self.folder / f"{attempt.number:04}.json", content)
