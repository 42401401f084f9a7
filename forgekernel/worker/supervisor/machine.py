"""Ask the measuring Python what machine this is, and compare that with what the client believes."""

import os
import subprocess
from collections.abc import Mapping

from .. import BOOT
from ..protocol import codec
from ..protocol.machine import Machine
from .folder import Stop

_LIMIT_S = 60.0


def describe(python: str, packages: list[str], env: Mapping[str, str], cwd: str | None) -> Machine:
    """Probe in a new process, because the driver and the import path read the environment only once."""
    try:
        done = subprocess.run(
            [python, BOOT, "hardware.probe", *packages],
            cwd=cwd,
            env=os.environ | dict(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LIMIT_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise Stop("timeout", f"could not describe its machine in {_LIMIT_S:g} s. Does nvidia-smi answer?") from None
    except OSError as error:
        raise cannot_start(python, error) from None
    try:
        return codec.loads(Machine, done.stdout.splitlines()[-1])
    except (ValueError, IndexError):
        said = done.stderr[-1000:].decode(errors="replace").strip()
        raise Stop("misconfigured", f"cannot run with {python}. Name a Python of 3.11 or later.\n{said}") from None


def cannot_start(program: str, error: OSError) -> Stop:
    return Stop("misconfigured", f"cannot start {error.filename or program}: {error.strerror}. Check `python`")


def require_same(expected: Machine, found: Machine, on_gpu: bool) -> None:
    then, now = expected.identity(on_gpu), found.identity(on_gpu)
    keys = ["gpu"] if on_gpu and expected.gpu != found.gpu else list(then)
    faults = [
        f"{key} was {then.get(key) or 'absent'}, now {now.get(key) or 'absent'}"
        for key in keys
        if then.get(key) != now.get(key)
    ]
    if faults:
        raise Stop("other_machine", f"met another kind of machine, {found.host}: {'; '.join(faults)}")
