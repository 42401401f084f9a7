"""Run jobs on a backend: this machine, an ssh host or a Slurm cluster. A job is one request and one result."""

from forgekernel.errors import UsageError
from forgekernel.submit.backend import HostBackend
from forgekernel.submit.host import Host
from forgekernel.submit.interface import Backend, Conversation, Job, Outcome, Progress, ShellJob, WorkerJob
from forgekernel.submit.local import LocalHost
from forgekernel.submit.slurm import SlurmHost
from forgekernel.submit.ssh import SshHost
from forgekernel.util import config_files
from forgekernel.worker.protocol.jobs import Origin
from forgekernel.workspace import BackendConfig, Workspace

__all__ = [
    "Backend",
    "Conversation",
    "Job",
    "Origin",
    "Outcome",
    "Progress",
    "ShellJob",
    "WorkerJob",
    "open_backend",
    "open_host",
]

_HOSTS: dict[str, type[Host]] = {"local": LocalHost, "ssh": SshHost, "slurm": SlurmHost}


def open_backend(workspace: Workspace, name: str) -> Backend:
    """Open the named backend. Its host is not contacted until it is needed."""
    return HostBackend(open_host(workspace, name))


def open_host(workspace: Workspace, name: str) -> Host:
    backends = {"local": BackendConfig("local")} | workspace.config().backends
    if name not in backends:
        raise UsageError(f"forge.toml has no backend {name!r}. {config_files.suggestion(name, backends)}")
    return _HOSTS[backends[name].kind](name, backends[name], workspace)
