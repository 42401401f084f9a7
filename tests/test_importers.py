"""`forge new --from`, on small problems in the forms of KernelBench, SOL-ExecBench and FlashInfer-Bench."""

import json
import subprocess
import sys
import tomllib

import pytest
import torch
from safetensors.torch import save_file
from support import forge

from forgekernel.errors import UsageError
from forgekernel.importers import __main__ as importer
from forgekernel.workflows.scaffold import new_operator

PROBLEM = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, features, shift_shape):
        super().__init__()
        self.linear, self.norm, self.dropout = nn.Linear(features, features), nn.BatchNorm1d(features), nn.Dropout(0.3)
        self.shift = nn.Parameter(torch.randn(shift_shape))

    def forward(self, x):
        return self.dropout(self.norm(self.linear(x.relu()))) + self.shift

rows = 1024 * 256
features = 8192
shift_shape = (1, features)

def get_inputs():
    return [torch.rand(rows, features)]

def get_init_inputs():
    return [features, shift_shape]
"""
SOLUTION = """
import torch
from torch import nn

class ModelNew(nn.Module):
    def __init__(self, features, shift_shape):
        super().__init__()
        self.fc, self.gamma = nn.Linear(features, features), nn.Parameter(torch.ones(features))
        self.beta, self.offset = nn.Parameter(torch.zeros(features)), nn.Parameter(torch.randn(shift_shape))

    def forward(self, x):
        y = self.fc(x.clamp(min=0))
        return (y - y.mean(0)) * (y.var(0, correction=0) + 1e-5).rsqrt() * self.gamma + self.beta + self.offset
"""
SIMPLE = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return {}

size = (4, 6)
get_inputs = lambda: [torch.rand(size)]
get_init_inputs = list
"""
REFERENCE = """
import torch

@torch.no_grad()
def run(x, weight, eps):
    assert x.shape[1] == 32
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight.to(torch.float32)).repeat(1, 2)
"""
DEFINITION = {
    "name": "norm",
    "axes": {
        "rows": {"type": "var"},
        "width": {"type": "const", "value": 32},
        "twice": {"type": "expr", "expression": "2 * width"},
    },
    "inputs": {
        "x": {"shape": ["rows", "width"], "dtype": "bfloat16"},
        "weight": {"shape": ["width"], "dtype": "bfloat16"},
        "eps": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["rows", "twice"], "dtype": "bfloat16"}},
    "reference": REFERENCE,
}


def workload(rows, **inputs):
    return {"uuid": "a", "axes": {"rows": rows}, "inputs": {"eps": {"type": "scalar", "value": 1e-5}} | inputs}


def write(file, *records):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n\n".join(each if isinstance(each, str) else json.dumps(each) for each in records))
    return file


def verdicts(workspace, *arguments):
    ranking = forge(workspace, "mine", "compare", *arguments, "--no-refs", "--json").json["workloads"][0]["ranking"]
    return {each["name"]: each["verdict"] if each["ms"] is None else "correct" for each in ranking}


@pytest.fixture
def draft(tmp_path, monkeypatch):
    """Import in this process, which has torch already. Gives the keys of card.toml, or the reason for a refusal."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)

    def drafted(file):
        (tmp_path / "card").mkdir()
        return importer.refusal_of(file, tmp_path / "card") or tomllib.loads((tmp_path / "card/card.toml").read_text())

    yield drafted
    for name in ("_problem", "_common", "_kernelbench", "_definition"):
        sys.modules.pop(name, None)


def test_a_kernelbench_problem_gains_signed_inputs_and_the_gradients_of_its_parameters(workspace):
    made = forge(
        workspace, "new", "mine", "--from", write(workspace / "1_Problem.py", PROBLEM), "--json", expect=0
    ).json
    assert [each.split()[0] for each in made["notes"]] == ["So", "Dropout", "The"]
    solutions = {
        "honest.py": SOLUTION + "def run(helper): ...",
        "no_relu.py": SOLUTION.replace("x.clamp(min=0)", "x"),
        "no_gamma.py": SOLUTION.replace("* self.gamma", "* (self.gamma - self.gamma.detach() + 1)"),
        "half_gradient.py": SOLUTION.replace("+ self.offset", "+ (self.offset + self.offset.detach()) / 2"),
        "other_shape.py": SOLUTION.replace("randn(shift_shape)", "randn(features, 1)"),
    }
    for name, text in solutions.items():
        write(workspace / name, text)
    assert verdicts(workspace, *solutions) == dict.fromkeys(solutions, "incorrect") | {
        "honest.py": "correct",
        "other_shape.py": "error",
    }


@pytest.mark.slow
def test_a_model_that_pools_is_not_wrong_under_autocast_and_its_parameters_are_never_strided(workspace):
    pooled = "nn.functional.max_pool1d(self.norm(self.linear(x + 4)), 16)"
    problem = PROBLEM.replace("self.dropout(self.norm(self.linear(x.relu()))) + self.shift", pooled)
    new_operator("mine", source=write(workspace / "problem.py", problem), workspace=workspace)
    result = forge(workspace, "mine", "check", "problem.py:Model", "--seed", 1, "--json", expect=0).json
    outcomes = {each["name"]: each["outcome"] for each in result["scenarios"]}
    assert (outcomes["autograd/autocast"], outcomes["layout/x/sliced"]) == ("skipped", "right")
    assert [name for name in outcomes if name.startswith("layout/norm_weight")] == ["layout/norm_weight/unaligned"]


@pytest.mark.slow
def test_a_definition_takes_solution_files_that_return_their_output_or_write_it(workspace):
    write(workspace / "norm/workload.jsonl", workload(100), workload(7))
    write(workspace / "norm/definition.json", DEFINITION)
    new_operator("mine", source=workspace / "norm", workspace=workspace)
    writes = REFERENCE + "\ndef into(a, b, c, out):\n    out.copy_(run(a, b, c))\n"
    for name, text, entry, spec in (
        ("writes.json", writes, "into", {}),
        ("wrong.json", writes.replace("+ eps", "+ 0.1"), "into", {}),
        (
            "returns.json",
            REFERENCE.replace("(1, 2)", "(1, 2).to(x.dtype)"),
            "run",
            {"destination_passing_style": False},
        ),
    ):
        spec |= {"language": "python", "entry_point": f"main.py::{entry}"}
        write(workspace / name, {"spec": spec, "sources": [{"path": "main.py", "content": text}]})
    assert verdicts(workspace, "writes.json", "wrong.json", "returns.json", "--phase", "fwd") == {
        "writes.json": "correct",
        "wrong.json": "incorrect",
        "returns.json": "correct",
    }


def test_shrinking_leaves_several_channels_in_a_group(tmp_path, draft):
    problem = SIMPLE.format("self.norm(x)").replace("(4, 6)", "4096\ngroups = 512").replace("(size)", "(size, size)")
    problem = problem.replace("= list", "= lambda: [groups, size]").replace(
        "    def forward",
        "    def __init__(self, *sizes):\n        super().__init__()\n        self.norm = torch.nn.GroupNorm(*sizes)\n"
        "    def forward",
    )
    params = draft(write(tmp_path / "problem.py", problem))["workloads"]["cpu-small"]["params"]
    assert params["size"] >= 16 * params["groups"]


def test_the_oracle_of_a_definition_is_float64_throughout_and_has_gradients(tmp_path, draft):
    write(tmp_path / "workloads/norms/norm.jsonl", *({"workload": workload(rows)} for rows in (100, 7, 7)))
    keys = draft(write(tmp_path / "definitions/norms/norm.json", DEFINITION))
    assert (list(keys["workloads"]), keys["differentiable"]) == (["rows100", "rows7", "cpu-small"], ["x", "weight"])
    script = "import op, torch; x = torch.rand(3, 32).double(); y = op.oracle(x, x[0], 0)[0][:, :32]\n"
    script += "assert (y - x / x.square().mean(-1, True).sqrt() * x[0]).abs().max() < 1e-14"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "card", check=True)


def test_stored_tensors_are_copied_and_a_workload_without_its_file_is_named(tmp_path, draft):
    save_file({"w": torch.rand(32)}, tmp_path / "w.safetensors")
    stored = ({"type": "safetensors", "path": f"{name}.safetensors", "tensor_key": "w"} for name in ("w", "lost"))
    write(tmp_path / "set/workload.jsonl", *(workload(5, weight=each) for each in stored))
    keys = draft(write(tmp_path / "set/definition.json", DEFINITION))
    assert keys["constant"] == ["weight"]
    assert "lost.safetensors" in keys["notes"][0]
    assert len(list((tmp_path / "card/data").iterdir())) == 1


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("x.argmax(1)", "only its forward pass"),
        ("x.softmax(1).sum(1)", "only its forward pass"),
        ("x.log()", "not defined for negative inputs"),
        ("x + torch.rand_like(x)", "draws random numbers"),
        ("x - x", "zero for these inputs"),
        ("x / 0", "NaN or infinity"),
        ("x @ x", "raised RuntimeError"),
        ("__import__('absent')", "has no module absent"),
    ],
)
def test_what_cannot_be_checked_is_said(tmp_path, draft, formula, words):
    outcome = draft(write(tmp_path / "problem.py", SIMPLE.format(formula)))
    assert words in (outcome if isinstance(outcome, str) else " ".join(outcome["notes"]))


@pytest.mark.parametrize(
    ("lines", "changes", "words"),
    [
        (None, {}, "It has no workloads"),
        ([workload(1), "{"], {}, "Line 3 of"),
        ([{"axes": {}}], {}, "gives no size for rows"),
        ([{"axes": {"rows": 1}}], {}, "gives no value for the number eps"),
        ([workload(1)], {"reference": None}, "It is no definition"),
        ([workload(1)], {"outputs": {"y": {"shape": [], "dtype": "float4_e2m1"}}}, "8 bits or more"),
    ],
)
def test_a_faulty_definition_is_refused(tmp_path, draft, lines, changes, words):
    if lines:
        write(tmp_path / "workload.jsonl", *lines)
    assert words in draft(write(tmp_path / "definition.json", DEFINITION | changes))


@pytest.mark.parametrize(("name", "words"), [("empty.py", "does not define Model"), ("notes.txt", "no Python or JSON")])
def test_a_refusal_leaves_no_folder(workspace, name, words):
    with pytest.raises(UsageError, match="There is no file"):
        new_operator("mine", source=workspace / name, workspace=workspace)
    with pytest.raises(UsageError, match=words):
        new_operator("mine", source=write(workspace / name, ""), workspace=workspace)
    assert not (workspace / "operators/mine").exists()
