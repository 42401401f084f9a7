"""`assert_correct` on plain callables, with every kind of result that a card may have."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from support import environment, on_both_devices

from forgekernel import assert_correct

E5M2, E4M3 = torch.float8_e5m2, torch.float8_e4m3fn


def randn(*shape, dtype=torch.float32, seed=0, device="cpu"):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(device, dtype)


def norm(x, weight, eps):
    return F.rms_norm(x, x.shape[-1:], weight, eps)


def by_hand(x, w, eps):
    return (x.float() * x.float().square().mean(-1, keepdim=True).add(eps).rsqrt() * w).to(x.dtype)


def outcomes(*arguments, **keywords):
    return {each.name: each.outcome for each in assert_correct(*arguments, **keywords)}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_an_honest_kernel_passes_and_the_examples_are_left_alone(dtype):
    x, weight = randn(9, 32, dtype=dtype).requires_grad_(), randn(32, dtype=dtype).requires_grad_()
    found = outcomes(by_hand, norm, x, weight, 1e-6)
    assert {found[name] for name in ("layout/x/sliced", "autograd/frozen/weight", "shape/rows=129")} == {"right"}
    assert x.grad is None and torch.equal(x, randn(9, 32, dtype=dtype))


def ignores_strides(x, w, eps):
    return by_hand(x.as_strided(x.shape, (x.shape[1], 1)) if x.stride(0) > x.shape[1] else x, w, eps)


FAULTS = {
    r"on the examples.\nout\[": lambda x, w, eps: by_hand(x, w, 0.1),
    r"on the examples.\ngrad_x\[": lambda x, w, eps: by_hand(x + (x - x.detach()) / 10, w, eps),
    "It changed the input x": lambda x, w, eps: by_hand(x.data.mul_(2).requires_grad_() * 0 + x, w, eps * 4),
    "layout/x/sliced: out": ignores_strides,
    "shape/rows=65: out": lambda x, w, eps: by_hand(x, w, eps) * (torch.arange(len(x)) < 64).to(x)[:, None],
}


@on_both_devices
@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_even_if_requires_grad_was_forgotten(message, device):
    with pytest.raises(AssertionError, match=message):
        assert_correct(FAULTS[message], norm, randn(9, 32, device=device), randn(32, device=device), 1e-6)


def test_a_waiver_and_a_forward_only_kernel():
    inputs = randn(9, 32), randn(32), 1e-6
    assert outcomes(ignores_strides, norm, *inputs, waive=["layout/x"])["layout/x/sliced"] == "waived"
    forward_only = torch.no_grad()(by_hand)
    with torch.no_grad():
        assert "autograd/checkpoint" not in outcomes(forward_only, norm, *inputs)
    with pytest.raises(AssertionError, match="out has no backward"):
        assert_correct(forward_only, norm, inputs[0].requires_grad_(), *inputs[1:])


def test_a_module_with_parameters_is_refused():
    with pytest.raises(TypeError, match="functional_call"):
        assert_correct(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3), randn(2, 3))


def adamw(param, grad, mean, lr=1e-3):
    wide = torch.promote_types(param.dtype, torch.float32)
    mean.lerp_(grad.to(mean.dtype), 0.1)
    param.copy_(param.to(wide) * (1 - lr * 0.1) - lr * mean.to(wide).sign())


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (adamw, None),
        (lambda param, grad, mean: adamw(param.clone(), grad, mean), "param is as it was before the step"),
        (lambda param, grad, mean: adamw(param, grad, mean, 1.5e-3), "relative error of its change"),
    ],
)
@on_both_devices
def test_state_is_compared_by_its_change(kernel, message, device):
    inputs = 0.02 * randn(64, 96, dtype=torch.bfloat16), randn(64, 96, dtype=torch.bfloat16), randn(64, 96, seed=1)
    inputs = [each.to(device) for each in inputs]
    if message is None:
        assert outcomes(kernel, adamw, *inputs)["layout/param/sliced"] == "right"
    else:
        with pytest.raises(AssertionError, match=message):
            assert_correct(kernel, adamw, *inputs)


def top_two(scores):
    return scores.sort(descending=True, stable=True).indices[:, :2]


@on_both_devices
def test_indices_are_exact_apart_from_ties(device):
    scores = (randn(50, 8, device=device) * 2).round().bfloat16()

    def prefers_the_last(scores):
        return 7 - top_two(scores.flip(-1))

    assert "wrong" not in outcomes(prefers_the_last, top_two, scores, ties="scores").values()
    for kernel, ties in [
        (prefers_the_last, None),
        (lambda scores: scores.argsort(descending=True)[:, [0, 2]], "scores"),
        (lambda scores: top_two(scores)[:, [0, 0]], "scores"),
    ]:
        with pytest.raises(AssertionError, match="It must match exactly"):
            assert_correct(kernel, top_two, scores, ties=ties)


@pytest.mark.parametrize("dtype", [E5M2, E4M3])
@on_both_devices
def test_an_honest_quantiser_passes_and_one_that_truncates_fails(dtype, device):
    def quantise(x, dropped_bits=0):
        scale = x.abs().amax(-1, keepdim=True).float() / 256
        bits = (x.float() / scale).view(torch.int32)
        return (bits >> dropped_bits << dropped_bits).view(torch.float32).to(dtype), scale

    x = randn(64, 128, dtype=torch.bfloat16, device=device)
    with torch.no_grad():
        assert outcomes(quantise, quantise, x)["layout/x/sliced"] == "right"
        with pytest.raises(AssertionError, match="It is biased"):
            assert_correct(lambda x: quantise(x, 21 if dtype == E5M2 else 20), quantise, x)


def test_a_tolerance_of_ones_own_replaces_forges():
    def approximate(x):
        return F.gelu(x, approximate="tanh")

    with pytest.raises(AssertionError, match="relative error"):
        assert_correct(approximate, F.gelu, randn(9, 32))
    assert outcomes(approximate, F.gelu, randn(9, 32), atol=1e-2, rtol=1e-2)["autograd/loss-scale"] == "right"


SUITE = """
import torch
from forgekernel import assert_correct

jobs = set()

def test_plain():
    assert_correct(torch.tanh, torch.sigmoid, torch.ones(2, 3))

def test_first(forge):
    jobs.add(forge.check("swiglu", "operators/swiglu/candidates/example.py", phase="fwd").job[:-5])

def test_wrong(forge):
    forge.check("swiglu", "torch:mul")

def test_shared(forge):
    jobs.add(forge.check("swiglu", "operators/swiglu/references/torch.py", phase="fwd").job[:-5])
    assert len(jobs) == 1

def test_gate(forge):
    for _ in range(2):
        jobs.add(forge.gate("swiglu", "operators/swiglu/references/torch.py", min_speedup=0.1).job[:-5])
    assert len(jobs) == 2
"""


@pytest.mark.parametrize(
    ("selection", "passed"), [("not gate", 2), pytest.param("test_", 3, marks=pytest.mark.slow)], ids=["check", "gate"]
)
def test_failures_read_as_pytests_own_and_the_fixture_shares_a_worker(workspace, card, selection, passed):
    (workspace / "test_kernels.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "forgekernel.testing.plugin", "-k", selection]
    env = environment(CUDA_VISIBLE_DEVICES="", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    out = subprocess.run(command, cwd=workspace, env=env, capture_output=True, text=True).stdout
    assert f"2 failed, {passed} passed" in out, out
    assert "tanh is wrong on the examples" in out and "torch:mul did not pass as swiglu: incorrect" in out
    assert "forgekernel/" not in out


def test_without_requires_grad_a_missing_gradient_fails_and_a_missing_backward_pass_warns():
    x, weight = randn(9, 32), randn(32)

    def frozen(x, w, eps):
        return norm(x, w.detach(), eps)

    with pytest.raises(AssertionError, match="gives no gradient to weight"):
        assert_correct(frozen, norm, x, weight, 1e-6)
    with pytest.warns(UserWarning, match="only its forward pass"):
        assert_correct(torch.no_grad()(norm), norm, x, weight, 1e-6)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        assert_correct(lambda *inputs: norm(*inputs).exp().log_(), norm, x, weight, 1e-6)
    assert assert_correct(frozen, norm, x.requires_grad_(), weight, 1e-6)


def test_an_output_that_another_is_computed_from_keeps_that_gradient():
    def add_and_norm(x, residual):
        total = x + residual
        return F.rms_norm(total, x.shape[-1:]), total

    found = outcomes(add_and_norm, add_and_norm, randn(9, 32).requires_grad_(), randn(9, 32, seed=1).requires_grad_())
    broadcast = [outcome for name, outcome in found.items() if "upstream-" in name and name.endswith("/broadcast")]
    assert broadcast == ["right", "right"]
