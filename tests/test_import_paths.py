"""A kernel is checked where it lives: inside a package, or installed, and with arguments of its own names."""

import inspect
import subprocess
import sys

import pytest
import torch
from support import forge

from forgekernel.cards import find_implementation
from forgekernel.submit import listing
from forgekernel.worker.runtime import binding

OPS = """
import torch
from .._maths import silu

class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b, scale=1.0):
        ctx.save_for_backward(a, b)
        return silu(a) * b * scale, None

    @staticmethod
    def backward(ctx, grad, _):
        a, b = ctx.saved_tensors
        s = a.sigmoid()
        return grad * b * s * (1 + a * (1 - s)), grad * silu(a), None

def ignores_strides(G, U):
    return silu(G.as_strided(G.shape, (G.shape[1], 1)) if G.stride(0) > G.shape[1] else G) * U

def needs_more(x, y, z): ...
"""
RIGHT, WRONG = (f"def silu(x):\n    return x * x.{name}()\n" for name in ("sigmoid", "tanh"))
NORM, ATTENTION, LOSS = "x weight eps", "q k v causal cu_seqlens", "hidden weight target"


def write_package(root, maths=RIGHT):
    files = {"__init__.py": "", "_maths.py": maths, "ops/__init__.py": "", "ops/swiglu.py": OPS}
    for name, text in files.items():
        (root / "mylib" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "mylib" / name).write_text(text)


def matched(signature, inputs):
    parameters = list(inspect.signature(eval(f"lambda {signature}: 0")).parameters.values())
    found = binding.match(parameters, inputs.split(), ["cu_seqlens"])
    return " ".join(found.get(each.name, "-") for each in parameters)


@pytest.mark.parametrize(
    ("signature", "inputs", "gets"),
    [
        ("X, W, eps", NORM, NORM),
        ("a, b, c=1e-5", NORM, NORM),
        ("W, X, eps", NORM, "weight x eps"),
        ("X, W, offset=0.0, epsilon=1e-6", NORM, "x weight - eps"),
        ("_input, weight, target, bias=None", LOSS, f"{LOSS} -"),
        ("x, target, weight, bias=None", LOSS, "hidden target weight -"),
        ("q, k, v, dropout_p=0.0, softmax_scale=None, causal=False", ATTENTION, "q k v - - causal"),
        ("query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False", ATTENTION, "q k v - - causal"),
    ],
)
def test_inputs_go_by_name_and_then_by_position(signature, inputs, gets):
    assert matched(signature, inputs) == gets


@pytest.mark.parametrize(
    ("signature", "inputs", "cause"),
    [
        ("x, weight, bias, eps=1e-5", NORM, "it needs bias"),
        ("X, W, offset=0.0, in_place=True", NORM, "no argument for eps"),
        ("eps, a, b", NORM, "it needs b"),
        ("query, key, value, mask=None", ATTENTION, "no argument for causal"),
    ],
)
def test_a_guess_is_refused(signature, inputs, cause):
    with pytest.raises(binding.Unbindable, match=cause):
        matched(signature, inputs)


def test_builtins_modules_and_both_kinds_of_autograd_function_are_called():
    class WithoutCtx(torch.autograd.Function):
        forward = staticmethod(lambda up, first: first - up)
        setup_context = staticmethod(lambda ctx, inputs, output: None)

    class Layer(torch.nn.Module):
        def forward(self, a, b):
            return a - b

    def oracle(gate, up): ...

    for function in (torch.sub, Layer(), WithoutCtx.apply):
        assert binding.bound(function, "f", oracle)(up=torch.tensor(1), gate=torch.tensor(5)) == 4
    assert binding.bound(oracle, "f", oracle) is oracle


def test_an_input_without_an_argument_is_left_out_only_while_it_is_none():
    run = binding.bound(lambda a: a, "f", lambda x, lengths: None)
    assert run(x=1, lengths=None) == 1
    with pytest.raises(binding.Unbindable, match=r"def run\(x, lengths\)"):
        run(x=1, lengths=[1])


@pytest.mark.slow
def test_a_module_of_the_working_tree_wins_over_an_installed_copy_and_its_script_runs(workspace, card):
    write_package(workspace / "src")
    write_package(workspace / "site-packages", WRONG)
    names = [f"mylib.ops.swiglu:{each}" for each in ("SwiGLU.apply", "needs_more")]
    names.append("src/mylib/ops/swiglu.py:ignores_strides")
    path = {"PYTHONPATH": f"{workspace / 'site-packages'}:{':'.join(sys.path)}"}
    done = forge(workspace, "swiglu", "compare", *names, "--no-refs", "--json", expect=1, **path).json
    right, unbound, strided = done["workloads"][0]["ranking"]
    assert [each["verdict"] for each in (right, unbound, strided)] == ["same", "error", "incorrect"]
    assert "It gets gate as a, up as b." in done["notes"][0]
    assert "def run(gate, up):\n        return needs_more(" in unbound["reasons"][0]
    script = next(each["script"] for each in strided["scenarios"] if each["name"] == "layout/gate/sliced")
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True, cwd="/")
    assert (ran.returncode, ran.stderr) == (1, "") and "off by" in ran.stdout


def test_an_installed_function_is_checked_and_a_wrong_one_is_told_its_binding(workspace, card):
    result = forge(workspace, "swiglu", "check", "torch:mul", "--json", expect=1).json
    assert result["verdict"] == "incorrect" and "gate as argument_1" in result["notes"][0]
    assert "pip install -e" in forge(workspace, "swiglu", "watch", "torch:mul", expect=2).err
    assert "no package absent" in forge(workspace, "swiglu", "check", "absent.ops:run", expect=2).err


@pytest.mark.slow
def test_another_commit_imports_its_own_copy_of_the_package(workspace, card):
    write_package(workspace, "import time\n" + RIGHT.replace("return", "time.sleep(0.004); return"))
    for arguments in ("init -q", "add mylib", "-c user.name=a -c user.email=a@example.org commit -qm first"):
        subprocess.run(["git", *arguments.split()], cwd=workspace, check=True)
    write_package(workspace)
    result = forge(workspace, "swiglu", "gate", "mylib.ops.swiglu:SwiGLU", "--against", "HEAD", "--json", expect=0).json
    assert result["verdict"] == "faster" and not any("are the same" in each for each in result["notes"])


def test_a_package_outside_the_workspace_is_sent_whole(tmp_path):
    write_package(tmp_path)
    file = tmp_path / find_implementation("mylib.ops.swiglu:SwiGLU", tmp_path).file
    assert set(listing.with_neighbours(file)) == listing.imported_neighbours(file) == set(tmp_path.rglob("*.py"))
