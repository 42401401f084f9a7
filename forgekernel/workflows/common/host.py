"""A backend's host, for the commands that belong to no one operator."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from forgekernel.submit import Progress, WorkerJob, open_backend
from forgekernel.workflows.common import failures
from forgekernel.workflows.common.context import Options, require_positive
from forgekernel.workspace import Workspace


class Host:
    def __init__(self, options: Options | None) -> None:
        self.options = options or Options()
        require_positive("--timeout", self.options.timeout_s)
        self.workspace = Workspace.find(self.options.workspace)
        self.backend = open_backend(self.workspace, self.options.backend)
        self._progress: Progress = self.options.progress or (lambda stage: None)

    def ask(
        self, request: dict[str, Any], timeout_s: float | None = None, collect: Mapping[str, Path] | None = None
    ) -> dict[str, Any]:
        job = WorkerJob(request, timeout_s or self.options.timeout_s, collect or {})
        return failures.result_of(self.backend.run(job, self._progress), self.backend.name)
