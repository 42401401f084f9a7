"""`nightly --changed-since`, on a real repository."""

import json

import pytest
from support import forge
from test_commits import Repo

from forgekernel.nightly.changes import is_affected

KERNEL = """
import time
import torch
from .{tuning} import MS

def run(gate, up):
    time.sleep(MS / 1000)
    return torch.nn.functional.silu(gate) * up
"""
CARD = (
    'outputs = ["out"]\ntrusted = "torch"\n[workloads.tiny]\ndevice = "cpu"\nparams = {rows = 8, width = 8, spread = 1}'
)
GATE = '[[nightly.gates]]\nop = "swiglu"\ncandidate = "mylib.{}:run"\nmin_speedup = 50\nthorough = false\n'


@pytest.mark.slow
def test_only_the_kernel_whose_import_changed_is_gated_and_against_the_commit(workspace, card):
    repo = Repo(workspace)
    repo.write({f"src/mylib/{name}.py": KERNEL.format(tuning=each) for name, each in (("a", "tuning"), ("b", "other"))})
    repo.write({"src/mylib/other.py": "MS = 1", "forge.toml": GATE.format("a") + GATE.format("b")})
    repo.write({"operators/swiglu/card.toml": CARD})
    base = repo.commit("MS = 4")

    def run(tuning, expect):
        repo.write({"src/mylib/tuning.py": tuning})
        forge(workspace, "nightly", "--changed-since", base, "--out", "out", expect=expect)
        return json.loads((workspace / "out/results.json").read_text()), (workspace / "out/summary.md").read_text()

    night, summary = run("MS = 4", 0)
    assert night["gates"] == []
    assert "No listed kernel has changed" in summary
    night, summary = run("MS = 1", 0)
    assert [(each["candidate"], each["status"]) for each in night["gates"]] == [("mylib.a:run", "passed")]
    assert base[:10] in summary
    assert "swiglu mylib.b:run" in night["notes"][0]
    night, summary = run("MS = 12", 1)
    assert "## Red: `src/mylib/a.py`" in summary
    assert not (workspace / "history").exists()
    assert not (card / "baselines").exists()
    assert not list((workspace / ".forge/checkouts").glob("[!.]*"))
    assert "no commit 'absent'" in forge(workspace, "nightly", "--changed-since", "absent", "--dry-run", expect=2).err


@pytest.mark.parametrize(
    ("source", "changed", "affected"),
    [
        ("", "lib/ops/kernel.py", True),
        ("", "lib/__init__.py", True),
        ("", "lib/ops/unrelated.py", False),
        ("from ..util import x", "lib/deep.py", True),
        ("from .. import util", "lib/deep.py", True),
        ("def f():\n    import lib.util", "lib/deep.py", True),
        ("import lib.deleted", "lib/deleted.py", True),
        ("import vendored.tile", "vendored", True),
        ("import torch", "lib/deep.py", False),
        ("importlib.import_module(name)", "lib/deep.py", True),
        ("open('configs.json')", "data/configs.json", True),
        ("open('configs.json')", "README.md", False),
        ("from torch.utils.cpp_extension import load", "csrc/tile.cuh", True),
        ("from lib import _C", "csrc/tile.cuh", True),
        ("import torch", "csrc/tile.cuh", False),
    ],
)
def test_a_change_counts_if_the_kernel_may_read_it(tmp_path, source, changed, affected):
    (tmp_path / "lib/ops").mkdir(parents=True)
    files = dict.fromkeys(["__init__.py", "ops/__init__.py", "deep.py", "_C.cpython-311-x86_64-linux-gnu.so"], "")
    for name, text in (files | {"ops/kernel.py": source, "util.py": "from lib.deep import x"}).items():
        (tmp_path / "lib" / name).write_text(text)
    assert is_affected(tmp_path / "lib/ops/kernel.py", {tmp_path / changed}, tmp_path, []) == affected
