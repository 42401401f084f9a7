"""Run the installs that a diagnosis proposes, on the backend's host."""

import dataclasses
import shlex

from forgekernel.doctor.records import Diagnosis, Install, Repair
from forgekernel.util.limits import INSTALL_LIMIT_S
from forgekernel.worker.protocol.doctor import InstallOutcome, InstallRequest, InstallStep
from forgekernel.workflows.common.context import Host, Options, require_positive

_SLACK_S = 60.0


def fix(diagnosis: Diagnosis, *, limit_s: float = INSTALL_LIMIT_S, options: Options | None = None) -> Repair:
    """Install without asking, on the backend that was diagnosed. `limit_s` is for each install."""
    require_positive("--install-timeout", limit_s)
    commands = {each.name: each.command for each in diagnosis.plan if each.command}
    if not commands:
        return Repair([], torch_changed=False)
    host = Host(dataclasses.replace(options or Options(), backend=diagnosis.backend))
    steps = [InstallStep(name, shlex.split(command)) for name, command in commands.items()]
    result = host.ask(InstallRequest(steps=steps, limit_s=limit_s), _SLACK_S + limit_s * len(steps))
    outcomes = dict(zip(commands, result.outcomes, strict=False))
    installs = [_install(name, command, outcomes.get(name)) for name, command in commands.items()]
    return Repair(installs, result.torch_changed)


def _install(name: str, command: str, outcome: InstallOutcome | None) -> Install:
    if outcome is None:
        return Install(name, command, "not_run")
    if outcome.exit_code is None:
        return Install(name, command, "timed_out", outcome.log)
    return Install(name, command, "failed" if outcome.exit_code else "installed", outcome.log)
