"""The ways to call a kernel, the scripts that repeat them, and the words for an error's pattern."""

import ctypes
import runpy
from dataclasses import replace

import pytest
import torch
import triton

from forgekernel.worker.coordinator import scenario_list
from forgekernel.worker.coordinator.sanitizer import read_log
from forgekernel.worker.protocol.scenarios import Configs, Guarded, Scenario, is_waived, small_workload
from forgekernel.worker.runtime import patterns
from forgekernel.worker.runtime.loader import load_implementation, load_module
from forgekernel.worker.runtime.scenario_checker import ScenarioChecker
from forgekernel.worker.scenarios import autograd, autotune, guards, huge
from forgekernel.worker.scenarios.calls import ScenarioCall
from forgekernel.worker.scenarios.step import BadWrite, NotApplicable, by_name
from forgekernel.workflows.common.context import Context, Options


@pytest.fixture(autouse=True)
def one_thread():
    """Other tests run beside these, and torch's threads then spend their time waiting for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def open_card(workspace, op, workload, dtype="float32"):
    card = Context(op, Options(workspace=workspace)).card
    spec, settings = card.for_worker(), card.scenario_settings(thorough=False)
    small = small_workload(replace(card.workloads[workload], dtype=dtype), settings.ranges)
    base = Scenario(name="base", workload=small, phase="train", seed=1)
    trusted = load_implementation(spec.trusted, spec)
    checker = ScenarioChecker(spec, load_module(spec.op_file), trusted, base, load_module(settings.edits_file))
    return checker, base, spec, settings


@pytest.mark.parametrize(("op", "workload"), [("attention", "cpu-packed"), ("cross_entropy", "cpu-small")])
def test_the_script_of_every_kind_of_scenario_passes_a_correct_kernel(workspace, op, workload):
    checker, base, spec, settings = open_card(workspace, op, workload)
    listed = (choices[0] for choices in scenario_list.scenarios_of(base, spec, checker.outline(), settings))
    scenarios = [each for each in listed if not each.name.startswith("shape/") and "/k/" not in each.name]
    others = [Guarded(), Configs({})] + ([checker.plan_repeats(base, "rows", 1)] if op == "cross_entropy" else [])
    for scenario in scenarios + [replace(base, variations=[each]) for each in others]:
        checker.solve(scenario)
        (script := workspace / "script.py").write_text(checker.script(scenario, spec.trusted))
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(script))
        assert ended.value.code == 0, scenario


@pytest.mark.parametrize(
    ("op", "workload", "axis", "powers"),
    [
        ("rms_norm", "cpu-small", "rows", {"out": 0, "grad_x": 0, "grad_weight": 1}),
        ("cross_entropy", "cpu-small", "rows", {"loss": 0, "grad_logits": -1}),
        ("attention", "cpu-mha", "batch", {"out": 0, "grad_q": 0, "grad_k": 0, "grad_v": 0}),
    ],
)
def test_the_oracle_tells_how_results_grow_when_inputs_are_repeated(workspace, op, workload, axis, powers):
    checker, base, _, _ = open_card(workspace, op, workload)
    assert checker.plan_repeats(base, axis, 1 << 31).powers == powers


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("op", "workload", "axis"),
    [
        ("rms_norm", "cpu-small", "rows"),
        ("cross_entropy", "cpu-small", "rows"),
        ("linear_cross_entropy", "cpu-small", "rows"),
        ("rope", "cpu-small", "batch"),
        ("attention", "cpu-mha", "batch"),
        ("gated_delta_rule", "cpu-t128", "batch"),
    ],
)
def test_a_correct_kernel_is_right_on_repeated_inputs(workspace, op, workload, axis, dtype):
    checker, base, spec, _ = open_card(workspace, op, workload, dtype)
    scenario = replace(base, variations=[replace(checker.plan_repeats(base, axis, 1), count=13)])
    checker.solve(scenario)
    kernel = by_name(load_implementation(spec.trusted, spec), spec.outputs)
    results = ScenarioCall(scenario, spec, load_module(spec.op_file), None).run(kernel, of_reference=False)
    assert checker.judge(scenario, results).outcome == "right"


def test_tokens_that_attend_to_each_other_cannot_be_repeated(workspace):
    checker, base, _, _ = open_card(workspace, "attention", "cpu-mha")
    with pytest.raises(NotApplicable, match="not independent"):
        checker.plan_repeats(base, "seq", 1 << 31)


@pytest.mark.parametrize("value", [-5.0, 5.0, torch.nan])
def test_one_wrong_copy_among_many_is_kept(value):
    copies = huge.repeat(torch.ones(3, 2), 0, 50)
    copies[148, 1] = value
    wanted = torch.tensor([[1, 1], [1, value], [1, 1]])
    torch.testing.assert_close(huge.fold(copies, 0, 50, 0), wanted, equal_nan=True)


def test_a_checkpointed_backward_uses_the_second_forward_pass():
    factors, x = iter([2.0, 3.0]), torch.ones(1, requires_grad=True)
    with autograd.with_checkpoint(lambda x: {"out": x * torch.tensor([next(factors)])}, []) as run:
        out = run(x=x)["out"]
    out.backward()
    assert (out.item(), x.grad.item()) == (2, 3)


class Launcher:
    """Stands in for a compiled kernel, which needs a GPU. Its second config raises."""

    arg_names = ("x",)

    def __init__(self, error):
        self.error, self.fn, self.blocks = error, lambda: None, []

    def run(self, x, BLOCK, **_):
        self.blocks.append(BLOCK)
        if BLOCK == 2:
            raise self.error


def test_only_the_errors_that_the_autotuner_forgives_are_forgiven():
    def launch_second_config(error):
        kernel, configs = Launcher(error), [triton.Config({"BLOCK": 1}), triton.Config({"BLOCK": 2})]
        tuner = triton.autotune(configs, key=[])(kernel)
        tuner.cache[()] = configs[0]
        with autotune.with_configs(lambda x: tuner.run(x=x), {autotune.name_of(tuner): 1}) as run:
            run(x=1)
        return kernel.blocks

    assert launch_second_config(triton.OutOfResources(2, 1, "shared memory")) == [2, 1]
    with pytest.raises(RuntimeError, match="invalid argument"):
        launch_second_config(RuntimeError("invalid argument"))


def test_a_write_past_a_new_tensor_changes_its_guard_region():
    def kernel(x):
        out = torch.empty_like(x)
        ctypes.memset(out.data_ptr(), 0, 5 * out.itemsize)
        return {"out": out}

    with (
        pytest.raises(BadWrite, match=r"4 bytes past the end of a tensor of shape \[4\]"),
        guards.with_guards(kernel) as run,
    ):
        run(x=torch.ones(4))


def test_a_guarded_tensor_starts_at_the_offset_that_torch_expects_of_a_new_one():
    x = torch.randn(4, 8, requires_grad=True)
    with guards.with_guards(lambda x: {"out": x.as_strided((8, 4), (1, 8), 0)}) as run:
        out = run(x=x)["out"]
        (gradient,) = torch.autograd.grad(out, x, out.detach())
    assert out.equal(x.T)
    assert gradient.equal(x)


def test_guarded_memory_that_was_never_written_spoils_a_maximum():
    with guards.with_guards(lambda x: {"empty": torch.fmax(x, torch.empty_like(x)), "zeros": x.new_zeros(4)}) as run:
        results = run(x=torch.ones(4))
    assert results["empty"].min() > 1e30
    assert not results["zeros"].any()


@pytest.mark.parametrize(
    ("place", "value", "says"),
    [
        (slice(-5, None), 0, "25,000 of 100,000 elements are zero, only in the last 5 rows (from 15 on)."),
        ((slice(None), slice(4096, None)), torch.nan, "are NaN, only in the last 904 columns (from 4,096 on)."),
        (slice(None), 0.5, "Every element is off by a factor of 0.5."),
        ([0, 7, 12], 0, "only in the first token of each sequence."),
        ([0, *range(2, 20)], 0, "95,000 of 100,000 elements are zero."),
    ],
)
def test_the_pattern_of_an_error_is_put_in_words(place, value, says):
    wanted = torch.ones(20, 5000)
    got = wanted.clone()
    got[place] = value
    assert patterns.pattern(got, wanted, got != wanted, [[0, 7, 12, 20]]).endswith(says)


@pytest.mark.parametrize(("log", "status"), [("", None), ("", 0), ("========= ERROR SUMMARY: 0 errors", 1)])
def test_a_sanitizer_that_did_not_see_a_whole_step_proves_nothing(log, status):
    assert read_log("memcheck", log, status).outcome == "skipped"


@pytest.mark.parametrize(
    ("pattern", "name", "waived"),
    [
        ("layout/k", "layout/k/sliced", True),
        ("layout/k", "layout/key/sliced", False),
        ("shape/rows=1", "shape/rows=127", False),
        ("layout/*/sliced", "layout/q/sliced+autograd/frozen/q", True),
    ],
)
def test_a_waiver_covers_its_group_and_its_pairs(pattern, name, waived):
    assert is_waived(name, [pattern]) == waived


def test_a_small_error_of_another_kind_is_not_called_a_factor():
    x = torch.linspace(-3, 3, 512).view(8, 64)
    got, wanted = torch.nn.functional.gelu(x), torch.nn.functional.gelu(x, approximate="tanh")
    assert "factor" not in patterns.pattern(got, wanted, (got - wanted).abs() > 1e-5, [])
