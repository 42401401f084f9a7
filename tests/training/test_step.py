"""`forge step` passes honest replacements, and names the layer in which another is wrong."""

import pytest

ANY_SPEED = "--min-speedup", "0.01"


def step(project, *flags, expect, **keywords):
    return project.run("step", *flags, "--json", expect=expect, **keywords).json


# Beside another process on the GPU, a step gets no verdict.
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.alone])])
def test_honest_replacements_are_checked_in_every_call_and_timed(project, device):
    uses = "--use", "rms_norm=kernels.py:norm", "--use", "attention=sdpa"
    result = step(project, *uses, *ANY_SPEED, gpu=device == "cuda", expect=0)
    assert result["checked"] == {"model.Norm.forward": 5, "model.attend": 2}
    assert result["speedup_low"] < result["speedup"] < result["speedup_high"]
    wall, rate = (result["measures"][name]["after"]["value"] for name in ("wall_ms", "tokens_per_s"))
    assert wall * rate / 1000 == pytest.approx(64)
    assert ("gpu_ms" in result["measures"]) == ("peak_memory_bytes" in result["measures"]) == (device == "cuda")


@pytest.mark.slow
def test_a_slow_replacement_fails_by_wall_time(project):
    project.edit(
        "kernels.py", "def norm_forward(self, x):\n", "def norm_forward(self, x):\n    __import__('time').sleep(0.05)\n"
    )
    assert step(project, "--swap", "model.Norm=kernels.py:norm_forward", expect=1)["verdict"] == "slower"


@pytest.mark.parametrize("every_feature", [False, True])
def test_a_gradient_that_is_off_by_two_percent_in_one_layer_is_found(project, every_feature):
    if every_feature:
        project.use_every_feature()
    project.edit("train.py", "optimizer = ", "model.blocks[1].second_norm.marked = True\noptimizer = ")
    result = step(project, "--swap", "model.Norm.forward=kernels.py:gradient_off_in_the_second_block", expect=1)
    assert (
        "in the layer blocks.1.second_norm, is wrong. The relative error of grad_x is 2.00e-02" in result["reasons"][0]
    )


@pytest.mark.slow
@pytest.mark.parametrize("reentrant", [False, True])
def test_in_bf16_an_honest_kernel_passes_and_two_percent_do_not(project, reentrant):
    project.use_every_feature(reentrant)
    assert step(project, "--use", "swiglu=torch", "--use", "attention=sdpa", *ANY_SPEED, expect=0)["passed"]
    result = step(project, "--use", "swiglu=kernels.py:swiglu_gradient_off", expect=1)
    assert "at model.gated in the layer blocks." in result["reasons"][0] and "grad_gate" in result["reasons"][0]


def test_a_fixed_epsilon_is_found_in_bf16(project):
    project.use_every_feature()
    assert "is wrong on a tiny input" in step(project, "--use", "rms_norm=kernels.py:fixed_eps", expect=1)["reasons"][0]


def test_a_result_of_the_wrong_dtype_is_not_converted(project):
    reason = step(project, "--use", "rms_norm=kernels.py:norm_in_float64", expect=1)["reasons"][0]
    assert "in torch.float64, and should be" in reason


@pytest.mark.slow
def test_another_dropout_mask_is_no_fault(project):
    project.edit("model.py", "nn.Sequential(*", "nn.Sequential(nn.Dropout(0.1), *")
    result = step(project, "--swap", "torch.nn.Dropout=kernels.py:dropout", expect=4)
    assert "draws random numbers" in result["reasons"][0]


def test_a_fault_that_the_first_weights_hide_is_found(project):
    project.edit("train.py", "lr=1e-3", "lr=0.0")
    result = step(project, "--swap", "model.Norm.forward=kernels.py:ignores_the_weight", expect=1)
    assert "is wrong with other weights" in result["reasons"][0]


POST_NORM = "model.py", "dim=-1)))", "dim=-1))) + self.second_norm(2 * x)"
ACCURACY = "train.py", "    loss.backward()", "    print(logits.argmax(-1).sum())\n    loss.backward()"


@pytest.mark.parametrize(
    ("use", "edit", "reason"),
    [
        ("rms_norm=kernels.py:norm_over_its_input", None, "writes over x, which the step reads later"),
        ("rms_norm=kernels.py:norm_over_its_upstream", None, None),
        ("rms_norm=kernels.py:norm_over_its_upstream", POST_NORM, "writes over the upstream gradient of out"),
        ("cross_entropy=kernels.py:loss_over_the_logits", None, None),
        ("cross_entropy=kernels.py:loss_over_the_logits", ACCURACY, "writes over input, which the step reads later"),
    ],
)
def test_a_tensor_may_be_overwritten_only_if_nothing_reads_it_later(project, use, edit, reason):
    if edit:
        project.edit(*edit)
    result = step(project, "--use", use, *ANY_SPEED, expect=1 if reason else 0)
    assert reason is None or reason in result["reasons"][0]


@pytest.mark.slow
@pytest.mark.parametrize("edit", [None, POST_NORM])
def test_capture_passes_over_a_library_whose_writes_would_do_harm(project, edit):
    if edit:
        project.edit(*edit)
    overlay = project.folder / "operators" / "rms_norm" / "card.toml"
    overlay.parent.mkdir(parents=True)
    overlay.write_text('[references.ours]\nfile = "../../kernels.py:norm_over_its_upstream"')
    sites = project.run("capture", "--json", expect=0).json["sites"]
    libraries = {each["name"]: each for site in sites if site["op"] == "rms_norm" for each in site["libraries"]}
    harm = "It writes over the upstream gradient of out in the backward pass, which the step reads later."
    assert (libraries["ours"]["reason"], libraries["torch"]["reason"]) == (harm if edit else None, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--swap", "kernels.loss=kernels.py:loss", "never calls kernels.loss"),
        (
            "--swap",
            "model.Nrom.forward=kernels.py:norm_forward",
            "There is no site model.Nrom.forward: module 'model' has no attribute 'Nrom'. Did you mean `Norm`?",
        ),
        ("--swap", "model.Norm.forward between its layers=kernels.py:loss", "name its card"),
        ("--use", "rms_norm=kernels.py:norm_without_eps", "def run(x, weight, eps"),
        ("--swap", "model.Norm.forward=kernels.py:raises", "RuntimeError: no such width"),
        ("--use", "layer_norm=torch", "No site of the step matches the card layer_norm"),
    ],
)
def test_a_swap_that_shows_nothing_is_an_error(project, flag, value, cause):
    result = step(project, flag, value, expect=4)
    assert result["verdict"] == "error" and cause in result["reasons"][0]


@pytest.mark.parametrize(
    ("value", "cause"), [("rms_norm", "--use takes OP=FILE"), ("rms_norm=ligr", "Or name a reference")]
)
def test_a_mistyped_flag_is_explained(project, value, cause):
    assert cause in project.run("step", "--use", value, expect=2).err
