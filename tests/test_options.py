"""A card's options are checked and timed only when the kernel's signature names them."""

import json
import math
import shutil
import subprocess
import sys

import pytest
import torch
from support import OPERATORS, ROOT, environment, forge

from forgekernel.cards import Card
from forgekernel.errors import UsageError
from forgekernel.worker.runtime import binding
from forgekernel.worker.runtime.loader import load_module
from forgekernel.workspace import Workspace

NORM = """import torch

def run(x, weight, eps, {arguments}):
    {first_line}
    total = x if residual is None else x + residual
    out = torch.nn.functional.rms_norm(total, weight.shape, offset + weight, eps)
    return out if residual is None else (out, total)
"""


@pytest.fixture
def norm(workspace):
    """Runs a command on an RMSNorm whose rows are so narrow that the long shapes are quick."""
    (folder := workspace / "operators" / "rms_norm").mkdir()
    (folder / "card.toml").write_text("[workloads.cpu-small]\nparams = { width = 16 }\n")

    def run(command, arguments, first_line, *flags, expect):
        (workspace / "k.py").write_text(NORM.format(arguments=arguments, first_line=first_line))
        return forge(workspace, "rms_norm", command, "k.py", "--json", *flags, expect=expect).json

    return run


def of_options(result):
    return {each["name"]: each["outcome"] for each in result["scenarios"] if each["name"].startswith("options/")}


def names(result):
    return [each["name"] for each in result["workloads"]]


@pytest.mark.slow
def test_a_gate_checks_and_times_the_options_that_are_named(norm):
    result = norm("gate", "residual, offset=0.0", "pass", "--min-speedup", 0.01, expect=0)
    assert of_options(result) == dict.fromkeys(["options/offset", "options/residual", "options/together"], "right")
    assert names(result) == ["cpu-small", "cpu-small@offset=1.0", "cpu-small@residual=true"]
    assert result["speedup"] == pytest.approx(math.prod(each["speedup"] for each in result["workloads"]) ** (1 / 3))
    assert "autograd/frozen/residual" in [each["name"] for each in result["scenarios"]]


def test_an_option_that_is_named_and_ignored_is_incorrect_and_has_a_script(norm):
    result = norm("check", "offset=0.0, **others", "offset, residual = 0, None", expect=1)
    assert (result["verdict"], of_options(result)) == ("incorrect", {"options/offset": "wrong"})
    (script,) = (each["script"] for each in result["scenarios"] if each["outcome"] == "wrong")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")


def test_an_option_that_is_declined_or_waived_passes_and_is_not_timed(norm):
    flags = "--waive", "options/offset"
    result = norm("check", "offset=0.0, residual=None", "offset = 0; assert residual is None", *flags, expect=0)
    assert of_options(result) == {"options/offset": "waived", "options/residual": "declined"}
    assert any("offset (waived), residual (declined). The verdict covers only" in each for each in result["notes"])
    assert names(result) == ["cpu-small"]


def test_a_workload_that_sets_an_option_needs_its_argument_unless_the_shapes_say_it(norm):
    kernel = "**others", "offset, residual = 0, None; assert not others"
    result = norm("check", *kernel, "--param", "offset=1", expect=4)
    assert "`run` has no argument named `offset`" in result["reasons"][0]
    assert names(norm("check", *kernel, "--param", "leading_axes=3", expect=0)) == ["cpu-small@leading_axes=3"]


def test_an_option_never_goes_to_an_argument_by_position():
    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, X, W, offset, eps, mode="llama"):
            return X * W + offset + eps

    def call(**options):
        kernel = binding.bound(Function.apply, "apply", lambda x, weight, eps: None, {"offset": 100.0}, list(options))
        return float(kernel(x=torch.tensor(2.0), weight=torch.tensor(3.0), eps=0.5, **options))

    assert (call(), call(offset=10.0)) == (106.5, 16.5)


def test_the_files_of_options_make_only_the_baselines_of_options_stale(workspace):
    folder = shutil.copytree(OPERATORS / "rope", workspace / "operators" / "rope")

    def definitions():
        card = Card(Workspace.find(workspace).operator("rope"))
        return [card.definition(card.workload(name)) for name in ("cpu-small", "cpu-small@interleaved=true")]

    found = [definitions()]
    for name in ("options.py", "references/options/torch.py", "references/options/_formula.py"):
        (folder / name).write_text((folder / name).read_text() + "# edited\n")
        found.append(definitions())
    assert [len(set(each)) for each in zip(*found, strict=True)] == [1, 4]


def test_an_option_keeps_to_the_workloads_that_it_fits(workspace):
    card = Card(Workspace.find(workspace).operator("attention"))
    assert [each.name for each in card.matching_workloads(["@kv_len=9"], "cpu")] == [
        "cpu-mha@kv_len=9",
        "cpu-gqa@kv_len=9",
    ]
    with pytest.raises(UsageError, match="kv_len needs a workload with seq"):
        card.workload("packed@kv_len=9")


def test_a_misspelt_parameter_of_an_option_is_refused(workspace, card):
    with (card / "card.toml").open("a") as file:
        file.write("[options.limit]\nvalue = 7.0\nscenarios = [{ limit = 1.0, sprad = 9.0 }]\n")
    with pytest.raises(UsageError, match=r"`options.limit` names 'sprad'.*spread"):
        Card(Workspace.find(workspace).operator("swiglu"))


@pytest.fixture
def options_of(monkeypatch):
    """Loads a card's options.py in this process, and forgets its op.py afterwards."""

    def load(op):
        monkeypatch.setattr(sys, "path", [str(OPERATORS / op), *sys.path])
        return load_module(str(OPERATORS / op / "options.py"))

    yield load
    del sys.modules["op"]


@pytest.mark.parametrize(("queries", "keys", "window"), [(9, 9, 4), (5, 12, 3), (5, 12, None), (9, 4, None)])
def test_the_attention_oracle_and_its_count_follow_the_definition(options_of, queries, keys, window):
    options = options_of("attention")
    options.op.SLICE_ELEMENTS = 2 * keys
    sizes = {"seq": queries, "heads": 1, "kv_heads": 1, "dim": 4, "kv_len": keys, "value_dim": 6, "window": window}
    generator = torch.Generator().manual_seed(0)
    inputs = options.make_inputs(dtype=torch.float64, generator=generator, logit_scale=3.0, **sizes)
    got, (q, k, v), pairs = options.oracle(**inputs, softcap=2.0, scale=0.7), (inputs[x][0, :, 0] for x in "qkv"), 0
    for row, last in enumerate(range(keys - queries, keys)):
        seen = [each for each in range(keys) if keys < queries or 0 <= last - each < (window or keys)]
        torch.testing.assert_close(got[0, row, 0], (2 * (0.7 * k[seen] @ q[row] / 2).tanh()).softmax(0) @ v[seen])
        pairs += len(seen)
    assert 0.8 * pairs <= options.flops(phase="fwd", **sizes) / (2 * (4 + 6)) <= pairs


def test_the_delta_rule_oracle_follows_the_recurrence(options_of):
    options = options_of("gated_delta_rule")
    options.op.SLICE_TOKENS = 3
    sizes = {"lengths": [7, 4], "heads": 2, "dim": 4, "value_groups": 2, "value_dim": 6, "initial_state": True}
    inputs = options.make_inputs(dtype=torch.float32, generator=torch.Generator().manual_seed(0), decay=1.0, **sizes)
    out, final = options.oracle(**inputs, output_final_state=True)
    q, k, v, g, beta = (inputs[name][0] for name in ("q", "k", "v", "g", "beta"))
    state = inputs["initial_state"][1, 2]
    for t in range(7, 11):
        key, state = k[t, 1] / k[t, 1].norm(), state * g[t, 2].exp()
        state = state + torch.outer(key, beta[t, 2] * (v[t, 2] - key @ state))
        torch.testing.assert_close(out[0, t, 2], q[t, 1] / q[t, 1].norm() / 2 @ state)
    torch.testing.assert_close(final[1, 2], state)


def errors_of(workspace, *arguments):
    script = [sys.executable, ROOT / "tests" / "option_errors.py", *arguments]
    done = subprocess.run(script, cwd=workspace, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "workload", "trusted"),
    [
        ("attention", "cpu-gqa", "sdpa"),
        ("attention", "cpu-packed", "sdpa"),
        ("gated_delta_rule", "cpu-t128", "torch"),
        ("gated_delta_rule", "cpu-packed", "torch"),
        *((op, "cpu-small", "torch") for op in ("cross_entropy", "linear_cross_entropy", "rms_norm", "rope")),
    ],
)
def test_each_trusted_reference_agrees_with_the_oracle_on_every_option(workspace, op, workload, trusted):
    rows = errors_of(workspace, op, workload, trusted)
    assert len(rows) >= 3 and all(each.get("error", 1) < 1e-4 for each in rows), rows


def test_a_reference_that_lacks_an_option_is_unavailable_on_that_workload_alone(workspace, norm):
    (folder := workspace / "operators" / "rms_norm" / "references").mkdir()
    shutil.copy(OPERATORS / "rms_norm" / "references" / "torch.py", folder / "mine.py")
    flags = "--workload", "cpu-small@offset=1", "--workload", "cpu-small", "--repeat", 1, "--json"
    record = forge(workspace, "rms_norm", "baseline", *flags, expect=0).json
    assert {each["workload"] for each in record["readings"] if each["reference"] == "mine"} == {"cpu-small"}
    lacking = next(each for each in record["unavailable"] if each["workload"] == "cpu-small@offset=1.0")
    assert (lacking["reference"], lacking["remedy"]) == ("mine", None)
    assert "no argument named `offset`" in lacking["reason"]


SMOOTHED = """import torch

def run(logits, target, label_smoothing=0.0):
    wide, counted = logits.float(), target != -100
    wanted = wide.gather(1, target.clamp(min=0)[:, None]).squeeze(1)
    if label_smoothing:
        wanted = torch.lerp(wanted, wide.mean(1).detach(), label_smoothing)
    return ((wide.logsumexp(1) - wanted) * counted).sum() / counted.sum()
"""


def test_a_gradient_without_its_smoothed_part_is_incorrect_in_bf16(workspace):
    (workspace / "k.py").write_text(SMOOTHED)
    flags = "--workload", "cpu-small", "--dtype", "bfloat16", "--json"
    result = forge(workspace, "cross_entropy", "check", "k.py", *flags, expect=1).json
    assert of_options(result) == {"options/label_smoothing": "wrong"}


def test_a_decorator_that_hides_the_options_gets_a_note(workspace, norm):
    kernel = NORM.format(arguments="offset=0.0, residual=None", first_line="pass")
    (workspace / "k.py").write_text(f"{kernel}\ninner = run\ndef run(*a, **k):\n    return inner(*a, **k)\n")
    result = forge(workspace, "rms_norm", "check", "k.py", "--json", expect=0).json
    assert not of_options(result) and any("functools.wraps" in each for each in result["notes"])


def test_a_value_that_the_card_refuses_gets_its_reason_and_no_traceback(workspace):
    kernel = OPERATORS / "rope" / "references" / "options" / "torch.py"
    done = forge(workspace, "rope", "check", kernel, "--param", "rotary_dim=7", expect=2)
    assert "rotary_dim must be even" in done.err and "Traceback" not in done.err


def test_freezing_an_options_input_needs_the_option(workspace):
    card = Card(Workspace.find(workspace).operator("rms_norm"))
    assert card.workload("h4k@residual=true@no-grad=residual").no_grad == ["residual"]
    with pytest.raises(UsageError, match="Add --param residual=true"):
        card.workload("h4k@no-grad=residual")
