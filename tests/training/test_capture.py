"""`forge capture` on the example of the manual, and on scripts that differ from it."""

import json
import shutil
import subprocess
import sys

import pytest
from support import ROOT, forge, on_both_devices

MATCHES = {
    "model.Norm.forward": ("rms_norm", 5),
    "model.attend": ("attention", 2),
    "model.gated": ("swiglu", 2),
    "torch.nn.functional.cross_entropy": ("cross_entropy", 1),
    "torch.nn.modules.sparse.Embedding.forward": ("embedding", 1),
}


def matches(captured):
    return {each["name"]: (each["op"], each["calls"]) for each in captured["sites"] if each["op"]}


@on_both_devices
def test_sites_are_ranked_matched_and_written_as_workloads(project, device):
    overlay = project.folder / "operators" / "rms_norm" / "card.toml"
    overlay.parent.mkdir(parents=True)
    overlay.write_text("# Ours.\n[gate]\nmin_speedup = 1.05")
    command = "python", "train.py", "<b>"
    captured = project.run("capture", "--out", "out", "--json", command=command, gpu=device == "cuda", expect=0).json
    sites = {each["name"]: each for each in captured["sites"]}
    assert matches(captured) == MATCHES and captured["device"] == device
    assert [each["ms"] for each in sites.values()] == sorted((each["ms"] for each in sites.values()), reverse=True)
    assert sum(each["share"] for each in sites.values()) == pytest.approx(1, abs=0.02)
    assert sites["optimizer"]["ms"] > 0 and sites["torch.nn.modules.linear.Linear.forward"]["calls"] == 9
    assert all(sites[name]["forward_ms"] > 0 < sites[name]["backward_ms"] for name in MATCHES)
    (norm,), (attention,) = sites["model.Norm.forward"]["workloads"], sites["model.attend"]["workloads"]
    assert norm["params"] == {"scale": 1.0, "eps": 1e-5, "rows": 64, "width": 64, "offset": 1.0}
    assert attention["inputs"]["k"] == {"shape": [2, 4, 32, 16], "dtype": "float32", "strides": [6144, 16, 192, 1]}
    assert attention["upstream"]["out"]["strides"] == [2048, 16, 64, 1]
    assert next(each for each in sites["model.attend"]["libraries"] if each["name"] == "sdpa")["saves_ms"] is not None

    assert overlay.read_text().startswith("# Ours.\n[gate]\nmin_speedup = 1.05\n")
    assert norm["name"] in forge(project.folder, "list", expect=0).out
    assert json.loads((project.folder / "out" / "capture.json").read_text()) == captured
    page = (project.folder / "out" / "capture.html").read_text()
    assert "model.Norm.forward" in page and "&lt;b&gt;" in page


@pytest.mark.slow
@pytest.mark.parametrize(
    ("site", "old", "new"),
    [
        ("model.Norm.forward", "* (1 + self.gain)", "* self.gain.exp()"),
        (
            "model.Norm.forward",
            "torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.epsilon)",
            "(x.pow(2).mean(-1, keepdim=True).sqrt() + self.epsilon).pow(-1)",
        ),
        ("model.Norm.forward", "x.pow(2).mean", "x.detach().pow(2).mean"),
        ("model.gated", "functional.silu", "functional.gelu"),
        ("model.attend", "    future =", "    scores = 30 * (scores / 30).tanh()\n    future ="),
    ],
)
def test_a_look_alike_with_other_maths_is_no_match(project, site, old, new):
    project.edit("model.py", old, new)
    assert matches(project.run("capture", "--json", expect=0).json).keys() == MATCHES.keys() - {site}


MLP = """class Mlp(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.gate, self.down = nn.Linear(width, 96), nn.Linear(width, 96), nn.Linear(96, width)

    def forward(self, x):
        return {}


class Block("""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "is_found"),
    [
        ("self.down(self.up(x) * functional.silu(self.gate(x)))", True),
        ("self.down(self.up(x) * functional.relu(self.gate(x)))", False),
        ("self.down(self.up(x) * functional.silu(self.gate(x))) + x", False),
        ("2 * self.down(self.up(x) * functional.silu(self.gate(x)))", False),
    ],
)
def test_the_code_between_the_layers_of_a_module_is_a_site(project, formula, is_found):
    project.edit("model.py", "class Block(", MLP.format(formula))
    project.edit("model.py", "        self.qkv, self.mix", "        self.mlp = Mlp(width)\n        self.qkv, self.mix")
    project.edit("model.py", "self.narrow(gated(*self.widen(self.second_norm(x)).chunk(2, dim=-1)))", "self.mlp(x)")
    sites = {each["name"]: each for each in project.run("capture", "--json", expect=0).json["sites"]}
    assert sites["torch.nn.modules.linear.Linear.forward"]["calls"] == 11
    assert ("model.Mlp.forward between its layers" in sites) == is_found
    if is_found:
        assert sites["model.Mlp.forward between its layers"]["op"] == "swiglu"
        result = project.run("step", "--use", "swiglu=kernels.py:swiglu_gradient_off", "--json", expect=1).json
        assert "in the layer blocks.0.mlp, is wrong" in result["reasons"][0]


@pytest.mark.slow
@on_both_devices
def test_a_tensor_that_only_looks_like_indices_does_no_harm(project, device):
    """By its shapes the site is an embedding, whose oracle would read past the end of the table."""
    site = "def scaled(table, places):\n    return table.mean(0) * (1 + places[..., None] / 1e6)\n\n\nclass Block("
    project.edit("model.py", "class Block(", site)
    project.edit(
        "model.py", "self.embedding(tokens)", "self.embedding(tokens) + scaled(self.head.weight, tokens + 600)"
    )
    assert matches(project.run("capture", "--json", gpu=device == "cuda", expect=0).json) == MATCHES


@pytest.mark.slow
@on_both_devices
def test_check_uses_a_sample_of_the_real_tensors(project, device):
    """An input's channel of outliers is usual in a trained model, and no random input has one."""
    gpu, flags = device == "cuda", ("--workload", "captured*", "--json")
    project.edit("train.py", "optimizer = ", "model.embedding.weight.data[:, 3] = 2.0**20\noptimizer = ")
    subprocess.run(["git", "init", "-q"], cwd=project.folder, check=True)
    project.run("capture", gpu=gpu, expect=0)
    samples = list(project.folder.glob(".forge/samples/*/captured-*.pt"))
    assert len(samples) == len(MATCHES)
    assert subprocess.run(["git", "check-ignore", "-q", samples[0]], cwd=project.folder).returncode == 0
    for op, _ in MATCHES.values():
        plain = ROOT / "operators" / op / "references" / ("sdpa.py" if op == "attention" else "torch.py")
        checked = forge(project.folder, op, "check", plain, *flags, gpu=gpu, expect=0).json
        assert {each["name"]: each["outcome"] for each in checked["scenarios"]}["values/captured"] == "right"
    checked = forge(project.folder, "rms_norm", "check", "kernels.py:norm_with_a_clamp", *flags, gpu=gpu, expect=1).json
    (wrong,) = (each for each in checked["scenarios"] if each["outcome"] == "wrong")
    assert wrong["name"] == "values/captured"
    assert (
        "off by" in (done := subprocess.run([sys.executable, wrong["script"]], capture_output=True, text=True)).stdout
    )
    assert done.returncode == 1


def test_a_sample_of_version_1_is_used(workspace):
    (workspace / ".forge" / "samples" / "rms_norm").mkdir(parents=True)
    shutil.copy(ROOT / "tests" / "formats" / "sample-1.pt", workspace / ".forge" / "samples" / "rms_norm" / "ours.pt")
    (workspace / "operators" / "rms_norm").mkdir(exist_ok=True)
    table = '[workloads.ours]\ndevice = "cpu"\nparams = { rows = 4, width = 16 }'
    (workspace / "operators" / "rms_norm" / "card.toml").write_text(table)
    plain = ROOT / "operators" / "rms_norm" / "references" / "torch.py"
    checked = forge(workspace, "rms_norm", "check", plain, "--workload", "ours", "--json", expect=0).json
    assert {each["name"]: each["outcome"] for each in checked["scenarios"]}["values/captured"] == "right"


@pytest.mark.slow
@pytest.mark.parametrize("reentrant", [False, True])
def test_autocast_accumulation_and_checkpointing(project, reentrant):
    project.use_every_feature(reentrant)
    captured = project.run("capture", "--json", expect=0).json
    assert matches(captured)["model.attend"] == ("attention", 8) and matches(captured).keys() == MATCHES.keys()
    (attention,) = next(each for each in captured["sites"] if each["op"] == "attention")["workloads"]
    assert attention["inputs"]["q"]["dtype"] == attention["upstream"]["out"]["dtype"] == "bfloat16"


@pytest.mark.slow
def test_a_step_that_a_loss_scaler_skips_is_not_counted(project):
    skip = "    loss.backward()\n    if step < 2:\n        optimizer.zero_grad()\n        continue\n"
    project.edit("train.py", "    loss.backward()\n", skip)
    assert matches(project.run("capture", "--json", expect=0).json) == MATCHES


@pytest.mark.slow
def test_a_function_of_the_loop_is_found_by_its_name_and_a_second_capture_adds_nothing(project):
    project.edit(
        "train.py",
        "VOCAB = 512\n",
        "VOCAB = 512\ndef mean_loss(a, b):\n    return -a.log_softmax(-1).gather(1, b[:, None]).mean()\n",
    )
    project.edit("train.py", "torch.nn.functional.cross_entropy", "mean_loss")
    first, second = (project.run("capture", "--site", "train.mean_loss", "--json", expect=0).json for _ in range(2))
    assert matches(first)["train.mean_loss"] == ("cross_entropy", 1)
    assert (len(first["overlays"]), second["overlays"]) == (5, [])


@pytest.mark.slow
def test_padding_counts_although_the_first_batch_has_none(project):
    project.edit("train.py", "torch.randint(VOCAB", "torch.randint(8, VOCAB")
    project.edit("train.py", ".flatten())", ".flatten(), ignore_index=7)")
    project.edit("model.py", "nn.Embedding(vocab, width)", "nn.Embedding(vocab, width, padding_idx=7)")
    sites = {each["op"]: each for each in project.run("capture", "--json", expect=0).json["sites"]}
    assert "cross_entropy" not in sites and sites["embedding"]["workloads"][0]["params"]["padded"]


WRAPPER = """class Wrapper(torch.optim.Optimizer):
    def step(self):
        inner.step()
inner = torch.optim.SGD(model.parameters())
optimizer = Wrapper(model.parameters(), {})"""
CLOSURE = "optimizer.step(lambda: torch.nn.functional.cross_entropy(model(tokens[:, 1:])[0], tokens[0, 1:]).backward())"
ADAMW = "optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)"


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", [WRAPPER, f"{ADAMW}\nunused = torch.optim.SGD(model.head.parameters())"])
def test_other_optimizers_and_a_shell_script_get_no_further(project, optimizer):
    project.edit("train.py", ADAMW, optimizer)
    command = "env", "PYTHONPATH=.", "sh", "-c", "PYTHONPATH=$PYTHONPATH:.. python train.py; touch checkpoint.pt"
    assert matches(project.run("capture", "--json", command=command, expect=0).json) == MATCHES


@pytest.mark.slow
def test_the_sites_inside_a_closure_are_found(project):
    project.edit("train.py", "    logits = model", f"    {CLOSURE}\n    logits = model")
    assert matches(project.run("capture", "--json", expect=0).json) == MATCHES


DISTRIBUTED = {
    "ddp": "model = torch.nn.parallel.DistributedDataParallel(model)",
    "fsdp": "from torch.distributed.fsdp import fully_shard\n[fully_shard(each) for each in (*model.blocks, model)]",
}
TORCHRUN = (
    "python",
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
    "train.py",
)


@pytest.mark.parametrize("kind", DISTRIBUTED)
def test_two_processes_are_captured_and_not_gated(project, kind):
    start = f"torch.distributed.init_process_group('gloo')\n{DISTRIBUTED[kind]}\noptimizer = "
    project.edit("train.py", "optimizer = ", start)
    captured = project.run("capture", "--json", command=TORCHRUN, expect=0).json
    assert captured["ranks"] == 2 and matches(captured) == MATCHES
    assert next(each for each in captured["sites"] if each["name"] == "communication")["ms"] > 0
    assert "judges one process" in project.run("step", command=TORCHRUN, expect=4).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("    loss.backward()", "    raise ValueError('no data')", "ValueError: no data"),
        ("    optimizer.step()\n", "", "was about to save a checkpoint"),
        ("range(100)", "range(0)", "ended without a training step"),
        ("optimizer = ", "model = torch.compile(model)\noptimizer = ", "torch.compile hides the sites"),
        ("optimizer = ", "model.blocks[1].compile()\noptimizer = ", "torch.compile hides the sites"),
        (
            "= model(tokens",
            "= torch.compile(lambda x: model(x), backend='eager')(tokens",
            "torch.compile hides the sites",
        ),
    ],
)
def test_the_cause_is_named_if_there_is_no_step_to_study(project, old, new, cause):
    project.edit("train.py", old, new)
    assert cause in project.run("capture", expect=4).err


@pytest.mark.parametrize("start", ["PYTHONPATH=. python", "python -E"])
def test_a_script_without_the_hooks_is_stopped_before_it_trains(project, start):
    done = project.run("capture", command=("sh", "-c", f"{start} train.py; touch checkpoint.pt"), expect=4)
    assert "loads torch without forge's hooks" in done.err


def test_an_operator_named_like_the_command_keeps_its_name(workspace):
    (workspace / "operators" / "capture").mkdir()
    assert "baseline" in forge(workspace, "capture", "--help", expect=0).out
