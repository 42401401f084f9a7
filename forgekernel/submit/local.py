"""Run jobs on this machine, in the workspace itself."""

import functools
import os

from forgekernel.submit import ledger
from forgekernel.submit.host import Host
from forgekernel.submit.interface import Job
from forgekernel.worker.agent.calls import Agent


class LocalHost(Host):
    @functools.cached_property
    def agent(self) -> Agent:
        return Agent(ledger.top(self.workspace) / "host")

    @property
    def python(self) -> str | None:
        return self.config.python and os.path.expanduser(self.config.python)  # noqa: PTH111

    def ships(self, job: Job) -> bool:
        return False

    def require_own_keys(self) -> None:
        """Accept any keys, because forge.local.toml can make a remote backend local but cannot remove its keys."""
