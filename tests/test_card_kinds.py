"""Cards with state, lists of tensors, optional inputs and a comparison of their own, through the real command."""

import textwrap

from support import forge, on_both_devices

CARD = 'trusted = "torch"\n{}\n[workloads.small]\ndevice = "{}"\ndtype = "{}"\nparams = {{ {} }}\n'
SGD = """
import torch

def make_inputs(*, dtype, generator, count):
    def draw():
        return [torch.randn(64, 9 + n, generator=generator, dtype=dtype, device=generator.device) for n in range(count)]
    return {"params": draw(), "grads": draw(), "rate": 0.01}

def oracle(params, grads, rate):
    for param, grad in zip(params, grads):
        param.add_(grad, alpha=-rate)

run = oracle
"""
LINEAR = """
import torch

def make_inputs(*, dtype, generator, biased):
    x, bias = (torch.randn(*rows, 8, generator=generator, dtype=dtype, device=generator.device) for rows in ([5], []))
    return {"x": x, "bias": bias if biased else None}

def oracle(x, bias):
    y = x.tanh() if bias is None else x.tanh() + bias
    return y, y.topk(3).indices

def same_set(got, wanted, inputs):
    assert got["chosen"].sort().values.equal(wanted["chosen"].sort().values), "other columns were chosen"

run = oracle
"""
QUANTISER = """
import torch

def make_inputs(*, dtype, generator, rows):
    return {"x": torch.randn(rows, 128, generator=generator, dtype=dtype, device=generator.device)}

def oracle(x):
    return (16 * x.float()).view(torch.int32).bitwise_and(-1).view(torch.float32).to(torch.float8_e5m2)

run = oracle
"""


def write_card(workspace, op, keys, device, dtype, params):
    folder = workspace / "operators" / "demo"
    (folder / "references").mkdir()
    (folder / "card.toml").write_text(CARD.format(textwrap.dedent(keys), device, dtype, params))
    for name in ("op.py", "references/torch.py"):
        (folder / name).write_text(op)


def compared(workspace, device, **kernels):
    for name, text in kernels.items():
        (workspace / f"{name}.py").write_text(text)
    files = [f"{name}.py" for name in kernels]
    done = forge(workspace, "demo", "compare", *files, "--no-refs", "--json", gpu=device == "cuda", expect=1)
    ranking = done.json["workloads"][0]["ranking"]
    assert ranking[0]["ms"], ranking
    return {each["name"].removesuffix(".py"): each["verdict"] == "incorrect" for each in ranking}


@on_both_devices
def test_an_optimizer_must_update_every_tensor_in_place_in_bf16(workspace, device):
    write_card(workspace, SGD, 'outputs = []\nstate = ["params"]', device, "bfloat16", "count = 3")
    assert compared(
        workspace,
        device,
        honest=SGD,
        copies=SGD.replace("add_(", "add("),
        skips_the_last=SGD.replace("zip(params, grads)", "zip(params[:-1], grads)"),
    ) == {"honest": False, "copies": True, "skips_the_last": True}


@on_both_devices
def test_an_optional_bias_has_its_gradient_checked_and_a_function_judges_the_indices(workspace, device):
    keys = """
        outputs = ["y", "chosen"]
        differentiable = ["x", "bias"]
        compare.chosen = { function = "same_set" }
        checks.biased = { params = { biased = true } }
    """
    write_card(workspace, LINEAR, keys, device, "float32", "biased = false")
    assert compared(
        workspace,
        device,
        reversed=LINEAR.replace(".indices", ".indices.flip(-1)"),
        smallest=LINEAR.replace("topk(3)", "topk(3, largest=False)"),
        detached=LINEAR.replace("+ bias", "+ (bias + bias.detach()) / 2"),
    ) == {"reversed": False, "smallest": True, "detached": True}


@on_both_devices
def test_an_fp8_result_must_be_rounded_without_a_bias(workspace, device):
    write_card(workspace, QUANTISER, 'outputs = ["out"]', device, "bfloat16", "rows = 256")
    truncates = QUANTISER.replace("(-1)", "(-1 << 21)")
    assert compared(workspace, device, honest=QUANTISER, truncates=truncates) == {"honest": False, "truncates": True}
