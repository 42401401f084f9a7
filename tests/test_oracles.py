"""Each oracle, cut into many slices, against an independent statement of the maths in float64."""

import pytest
import torch
from support import OPERATORS

from forgekernel.worker.runtime.loader import load_module


def joined(result):
    return torch.cat([each.flatten() for each in result]) if isinstance(result, tuple) else result


def assert_agrees(op_name, other, names, slice_setting, **params):
    op = load_module(str(OPERATORS / op_name / "op.py"))
    assert slice_setting.keys() <= vars(op).keys()
    vars(op).update(slice_setting)
    generator = torch.Generator().manual_seed(0)
    inputs = op.make_inputs(dtype=torch.float64, generator=generator, **params)
    inputs |= {name: inputs[name].double().requires_grad_() for name in names}
    got, wanted = (joined(function(**inputs)) for function in (op.oracle, other))
    upstream = torch.randn(wanted.shape, generator=generator, dtype=torch.float64)
    gradients = [torch.autograd.grad(out, [inputs[name] for name in names], upstream) for out in (got, wanted)]
    torch.testing.assert_close((got, gradients[0]), (wanted, gradients[1]), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("shape", [{"batch": 2, "seq": 37}, {"lengths": [1, 30, 9]}])
def test_attention(shape):
    sdpa = load_module(str(OPERATORS / "attention/references/sdpa.py")).run
    assert_agrees(
        "attention", sdpa, "qkv", {"SLICE_ELEMENTS": 1000}, heads=4, kv_heads=2, dim=8, logit_scale=2, **shape
    )


def test_cross_entropy():
    def plain(logits, target):
        assert (target == -100).sum() == 5
        return torch.nn.functional.cross_entropy(logits, target)

    params = {"rows": 20, "vocab": 33, "logit_scale": 1, "ignored": 0.25}
    assert_agrees("cross_entropy", plain, ["logits"], {"SLICE_ELEMENTS": 100}, **params)


@pytest.mark.parametrize("shape", [{"batch": 2, "tokens": 37, "decay": 1}, {"lengths": [1, 30, 9], "decay": 200}])
def test_gated_delta_rule(shape):
    recurrent = load_module(str(OPERATORS / "gated_delta_rule/candidates/recurrent.py")).run
    names = "q", "k", "v", "g", "beta"
    assert_agrees("gated_delta_rule", recurrent, names, {"SLICE_TOKENS": 8}, heads=3, dim=8, **shape)


@pytest.mark.parametrize("peaked", [False, True])
def test_linear_cross_entropy(peaked):
    def plain(hidden, weight, target):
        return torch.nn.functional.cross_entropy(hidden @ weight.T, target)

    params = {"rows": 20, "width": 16, "vocab": 33, "peaked": peaked, "ignored": 0.25}
    assert_agrees("linear_cross_entropy", plain, ["hidden", "weight"], {"SLICE_ELEMENTS": 100}, **params)


@pytest.mark.parametrize("width", [64, 2048, 4096])
def test_peaked_logits_overflow_exp_and_are_exact_in_bf16(width):
    op = load_module(str(OPERATORS / "linear_cross_entropy" / "op.py"))
    shape = {"rows": 16, "width": width, "vocab": 1001, "peaked": True, "ignored": 0}
    inputs = op.make_inputs(dtype=torch.bfloat16, generator=torch.Generator().manual_seed(0), **shape)
    logits = inputs["hidden"].float() @ inputs["weight"].float().T
    assert logits.exp().isinf().any()
    assert torch.equal(logits.bfloat16().float(), logits)


def test_rms_norm():
    own = load_module(str(OPERATORS / "rms_norm/references/torch.py")).run
    assert_agrees("rms_norm", own, ["x", "weight"], {}, rows=5, width=9, scale=1e-3, eps=1e-6)


def test_rope():
    own = load_module(str(OPERATORS / "rope/references/torch.py")).run
    assert_agrees("rope", own, "qk", {}, batch=2, seq=7, heads=4, kv_heads=2, dim=8)


def test_attention_counts_follow_the_usual_convention():
    op = load_module(str(OPERATORS / "attention" / "op.py"))
    shape = {"batch": 4, "seq": 4096, "heads": 16, "kv_heads": 16, "dim": 128}
    assert op.flops(phase="fwd", **shape) == 4 * 4 * 16 * 4096**2 * 128 / 2
    assert op.bytes_moved(phase="train", itemsize=2, **shape) == 8 * 4 * 4096 * 16 * 128 * 2
