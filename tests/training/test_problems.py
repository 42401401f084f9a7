"""A captured site that matches no card becomes a card of its own."""

import pytest
from support import forge, on_both_devices

GATED = "    return functional.silu(gate) * up\n"
KERNELS = """
import torch

def run(x, gain):
    wide = x.float()
    return (wide * torch.rsqrt(wide.abs().mean(-1, keepdim=True) + 1e-5) * (1 + gain.float())).to(x.dtype)

def gradient_off(x, gain):
    return run(x + 0.02 * (x - x.detach()), gain)

def without_the_gain_in_grad_x(x, gain):
    plain = run(x, torch.zeros_like(gain))
    return run(x.detach(), gain) + (plain - plain.detach())
"""
STRAIGHT_THROUGH = """
class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, upstream):
        return upstream


def gated("""


def sites_of(project, *flags, **keywords):
    return {each["name"]: each for each in project.run("capture", *flags, "--json", expect=0, **keywords).json["sites"]}


def card_of(project, site):
    forge(project.folder, "new", "ours", "--from", f".forge/capture/sites/{site}.py", expect=0)
    return (project.folder / "operators" / "ours" / "card.toml").read_text()


@pytest.mark.slow
@on_both_devices
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_card_passes_a_kernel_and_fails_wrong_ones_without_the_models_code(project, device, dtype):
    project.edit("model.py", "x.pow(2).mean", "x.abs().mean")
    project.edit("train.py", ".to(device)", f".to(device, torch.{dtype})")
    assert sites_of(project, gpu=device == "cuda")["model.Norm.forward"]["op"] is None
    (project.folder / "model.py").unlink()
    assert f'dtype = "{dtype}"' in card_of(project, "model.Norm.forward")
    (project.folder / "ours.py").write_text(KERNELS)
    for name, code in (("run", 0), ("gradient_off", 1), ("without_the_gain_in_grad_x", 1)):
        done = forge(project.folder, "ours", "check", f"ours.py:{name}", "--json", gpu=device == "cuda", expect=code)
        assert done.json["passed"] or "grad_x" in done.json["reasons"][0]


SOFT_CAP = """
class Cap(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("shift", torch.rand(128))

    def forward(self, x):
        return 5 * torch.tanh(0.4 * x.clamp(min=-6)) + self.shift


CAP = Cap()


def gated("""
CAPS = """
import torch

def run(x, shift):
    return 5 * torch.tanh(0.4 * x.clamp(min=-6)) + shift.detach()

def without_the_clamp(x, shift):
    return 5 * torch.tanh(0.4 * x) + shift

def overflows(x, shift):
    grown = torch.exp(0.8 * x.clamp(min=-6))
    return 5 * (grown - 1) / (grown + 1) + shift
"""


@pytest.mark.slow
def test_values_beyond_the_captured_ones_are_checked_and_a_buffer_needs_no_gradient(project):
    project.edit("model.py", "\ndef gated(", SOFT_CAP)
    project.edit("model.py", GATED, "    return CAP(gate) * up\n")
    sites_of(project, "--site", "model.Cap")
    card_of(project, "model.Cap.forward")
    (project.folder / "ours.py").write_text(CAPS)
    forge(project.folder, "ours", "check", "ours.py", expect=0)
    for name, check in (("without_the_clamp", "large-x"), ("overflows", "huge-x")):
        assert check in forge(project.folder, "ours", "check", f"ours.py:{name}", expect=1).out


@pytest.mark.slow
def test_a_card_says_that_it_lacks_the_sites_autocast_and_leaves_out_what_overflows(project):
    project.use_every_feature()
    project.edit("model.py", "functional.silu(gate)", "gate.exp()")
    sites_of(project, "--site", "model.gated")
    card = card_of(project, "model.gated")
    assert (
        "ran under autocast" in card
        and "huge-gate" in card
        and "[checks.huge-gate" not in card
        and "[checks.huge-up" in card
    )
    forge(project.folder, "ours", "check", "operators/ours/candidates/example.py", expect=0)


@pytest.mark.slow
def test_a_fused_kernel_is_not_failed_where_the_sites_softmax_saturates(project):
    project.edit("model.py", ".triu(1)", ".triu(2)")
    project.edit("train.py", ".to(device)", ".to(device, torch.bfloat16)")
    sites_of(project, "--site", "model.attend")
    assert "[checks.huge-v" in card_of(project, "model.attend")
    (project.folder / "ours.py").write_text(
        "import torch\ndef run(q, k, v):\n"
        "    mask = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(1)\n"
        "    return torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=mask)\n"
    )
    forge(project.folder, "ours", "check", "ours.py", "--seed", 2, expect=0)


@pytest.mark.slow
def test_indices_stay_inside_their_table_when_its_size_changes(project):
    table = (
        "class Table(nn.Embedding):\n    def forward(self, tokens):\n        return self.weight[tokens].tanh()\n\n\n"
    )
    project.edit("model.py", "class Decoder", f"{table}class Decoder")
    project.edit("model.py", "nn.Embedding(vocab", "Table(vocab")
    assert "torch.randint(weight_dim0, " in sites_of(project, "--site", "model.Table")["model.Table.forward"]["problem"]
    card_of(project, "model.Table.forward")
    forge(project.folder, "ours", "check", "operators/ours/candidates/example.py", "--param", "weight_dim0=9", expect=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("Rounded.apply(gate) * up", "Its trace computes something else"),
        ("gate * up * SCALES", "neither an argument nor an attribute"),
        ("gate * up if gate.sum() > -1e9 else up", "It cannot be traced"),
        ("functional.dropout(gate, 0.1) * up", "draws random numbers"),
    ],
)
def test_a_site_whose_trace_would_differ_from_it_gets_no_problem(project, body, says):
    project.edit("model.py", GATED, f"    return {body}\n\n\nSCALES = torch.rand(128)\n")
    project.edit("model.py", "\ndef gated(", STRAIGHT_THROUGH)
    site = sites_of(project, "--site", "model.gated")["model.gated"]
    assert site["problem"] is None and says in site["no_problem"]
    assert not (project.folder / ".forge" / "capture" / "sites" / "model.gated.py").exists()
