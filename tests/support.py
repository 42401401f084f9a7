"""Run the real command, as a user does."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from forgekernel.worker.protocol.cards import CardSpec, Implementation, Side
from forgekernel.worker.protocol.gate import GateRequest

ROOT = Path(__file__).resolve().parent.parent
OPERATORS = ROOT / "operators"
GALLERY = ROOT / "tests" / "gallery"
on_both_devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def environment(**extra):
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))} | extra


def command(*arguments):
    return [sys.executable, "-m", "forgekernel", *map(str, arguments)]


def forge(folder, *arguments, expect=None, gpu=False, **variables):
    """The GPU is hidden unless it is asked for, so that a test means the same on every machine."""
    env = environment(**({} if gpu else {"CUDA_VISIBLE_DEVICES": ""}) | variables)
    process = subprocess.run(command(*arguments), cwd=folder, env=env, capture_output=True, text=True, check=False)
    done = Done(process.returncode, process.stdout, process.stderr)
    assert 'forgekernel/cli/__init__.py", line' not in done.err, done.err
    assert expect is None or done.code == expect, f"exit {done.code}\n{done.err}\n{done.out[:3000]}"
    return done


def printing(*outputs, counter="calls"):
    """A shell command that prints the next of `outputs` on each run, round and round. None exits with status 1."""
    arms = " ".join(
        f"{index}) {'exit 1' if each is None else f'echo {shlex.quote(as_text(each))}'};;"
        for index, each in enumerate(outputs)
    )
    return f"touch {counter}; n=$(wc -l < {counter}); echo >> {counter}; case $((n % {len(outputs)})) in {arms} esac"


def as_text(output):
    return output if isinstance(output, str) else json.dumps(output)


def records(folder, op="demo"):
    return sorted((folder / "operators" / op / "baselines").glob("*.json"))


def gate_request(file, kind=GateRequest):
    """A request that names `file` as its candidate, for tests in which no worker carries it out."""
    names = {key: [] for key in ("outputs", "auxiliary", "differentiable", "constant", "overwritable")}
    card = CardSpec(op_file="", trusted=Implementation(""), overwritable_upstream=False, oracle_dtype="", **names)
    sides = [Side("candidate", Implementation(str(file)))]
    return kind(
        card=card, sides=sides, workloads=[], checks=[], targets={}, thresholds=None, phase="fwd", hardware="", seed=0
    )
