"""Hand job folders to Slurm through submitit, several as one array."""

import contextlib
import io
import math
import os
import shlex
import sys
import tempfile
from pathlib import Path

from submitit import SlurmExecutor
from submitit.core.utils import FailedJobError, FailedSubmissionError

from forgekernel.errors import JobFailed
from forgekernel.submit.host import Host
from forgekernel.submit.slurm_queue import slurm
from forgekernel.worker import BOOT
from forgekernel.worker.protocol.jobs import JobSpec
from forgekernel.worker.supervisor.folder import OWN_LOG

# Slurm's default MaxArraySize is 1001.
LARGEST_ARRAY = 1000
_SPARE_MINUTES = 3
_STAYING_MINUTES = 60


class _Executor(SlurmExecutor):
    """Starts the supervisor in place of submitit's unpickler, so that a node needs neither submitit nor forge."""

    @property
    def _submitit_command_str(self) -> str:
        return f'exec {self.python} {shlex.quote(BOOT)} supervisor.main "$forge_job"'


def resources(host: Host) -> dict[str, str]:
    config = host.config
    gpus = config.gpus
    if gpus is None:
        partition = [f"--partition={config.partition}"] if config.partition else []
        listed = slurm("sinfo", "--noheader", "--format=%G", *partition)
        if listed.returncode:
            raise _not_accepted(host, listed.stderr)
        gpus = int("gpu:" in listed.stdout)
    named = {"partition": config.partition, "constraint": config.constraint, "account": config.account}
    named["gres"] = None if gpus in (0, "0") else f"gpu:{gpus}"
    return {key: value for key, value in named.items() if value}


def test_only(host: Host) -> None:
    flags = [f"--{key}={value}" for key, value in resources(host).items()]
    done = slurm("sbatch", "--test-only", *flags, f"--time={host.config.minutes or 1}", "--wrap=true")
    if done.returncode:
        raise _not_accepted(host, done.stderr)


def submit(host: Host, specs: dict[Path, JobSpec]) -> list[str]:
    """Submit the jobs, and return Slurm's id for each folder."""
    config = host.config
    python = os.path.expanduser(config.python or sys.executable)  # noqa: PTH111
    with tempfile.TemporaryDirectory(prefix="forge-") as scratch, contextlib.redirect_stderr(io.StringIO()):
        try:
            executor = _Executor(scratch, python=shlex.quote(python))
        except RuntimeError:
            raise host.misconfigured("srun is not on the PATH. Run forge on the cluster's login node.") from None
        executor.update_parameters(
            job_name="forge",
            time=config.minutes or max(map(_minutes, specs.values())),
            wckey=None,
            use_srun=False,
            stderr_to_stdout=True,
            setup=_preamble(host, list(specs)),
            # A job's spec is gone once it has started, so its client sends it again and Slurm must not.
            additional_parameters={"export": "NONE", "no-requeue": True, "output": "/dev/null"},
            **resources(host),
        )
        try:
            return [job.job_id for job in executor.map_array(str, specs)]
        except (FailedJobError, FailedSubmissionError) as error:
            raise _not_accepted(host, str(error)) from None


def _minutes(spec: JobSpec) -> int:
    stages = spec.request.stages if spec.request else len(spec.commands)
    minutes = math.ceil(spec.timeout_s * max(1, stages) / 60) + _SPARE_MINUTES
    return minutes if spec.lease_s is None else max(minutes, _STAYING_MINUTES)


def _preamble(host: Host, folders: list[Path]) -> list[str]:
    setup = host.config.setup
    return [
        f"forge_jobs=({shlex.join(folder.name for folder in folders)})",
        f'forge_job={shlex.quote(str(folders[0].parent))}/"${{forge_jobs[${{SLURM_ARRAY_TASK_ID:-0}}]}}"',
        f'exec >>"$forge_job/{OWN_LOG}" 2>&1 || exit 1',
        # --export=NONE would otherwise reach each srun of a bench script, and strip it of the set-up.
        "unset SLURM_EXPORT_ENV",
        f"cd {shlex.quote(str(host.workspace.root if host.sees_workspace else folders[0].parent))} || exit 1",
        *(
            f'{{ {line}\n}} || {{ echo "Set-up line {number} failed with status $?."; exit 1; }}'
            for number, line in enumerate([setup] if isinstance(setup, str) else setup, 1)
            if any(each.strip()[:1] not in ("", "#") for each in line.splitlines())
        ),
    ]


def _not_accepted(host: Host, said: str) -> Exception:
    if slurm("squeue", "--noheader", "--name=forge").returncode:
        message = f"Slurm's controller does not answer: {said.strip()} Try again later."
        return JobFailed(message, retryable=False, kind="unreachable")
    return host.misconfigured(
        f"Slurm does not accept its job. {said.strip()}\nCheck `partition`, `gpus`, `constraint`, `account`, `minutes`."
    )
