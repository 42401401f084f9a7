"""Every bad kernel of the gallery is caught for the right reason, and every honest one passes."""

import re
import shutil
from typing import NamedTuple

import pytest
from support import GALLERY, forge, records

WORKLOADS = {
    ("cross_entropy", "cpu"): "cpu-v32k",
    ("cross_entropy", "cuda"): "small",
    ("attention", "cpu"): "cpu-mha",
    ("attention", "cuda"): "d64-2k",
}


class Bad(NamedTuple):
    verdict: str
    says: str
    op: str = "cross_entropy"
    # So low that being slow is never what stops a kernel.
    min_speedup: float = 0.001
    timeout_s: int = 300


BAD = {
    "zero_gradient": Bad("incorrect", r"grad_logits.* 1.00e\+00 in the whole tensor"),
    "no_softmax_term": Bad("incorrect", r"grad_logits\[\d+, \d+\] is -?0 where"),
    "one_nan": Bad("incorrect", r"grad_logits\[5, 7\] is nan"),
    "one_wrong_element": Bad("incorrect", r"in element \[0, 100, 1, 3\] \(limit", "attention"),
    "one_wrong_row": Bad("incorrect", r"in row \[1, 9, 2\] \(limit", "attention"),
    "returns_none": Bad("incorrect", "loss is None"),
    "returns_empty_tuple": Bad("incorrect", "returned 0 values"),
    "wrong_dtype": Bad("incorrect", "out is float64", "attention"),
    "wrong_shape": Bad("incorrect", r"loss has shape \[1\], not \[\]"),
    "one_wrong_gradient": Bad("incorrect", r"^[\w-]+: grad_k[^:]*$", "attention"),
    "missing_gradient": Bad("incorrect", "grad_v is None", "attention"),
    "no_backward": Bad("incorrect", "has no backward"),
    "accumulated_gradient": Bad("incorrect", "right at first.*grad_logits"),
    "assumes_upstream_one": Bad("incorrect", "grad_logits"),
    "no_max_subtraction": Bad("incorrect", "large-logits: loss is (inf|nan)"),
    "unsafe_fast_path": Bad("incorrect", "/large-logits: loss is (inf|nan)"),
    "output_written_in_backward": Bad("incorrect", "before its backward.*loss is 0 where"),
    "saves_in_a_global": Bad("incorrect", "before its backward.*grad_logits"),
    "one_block_size": Bad("incorrect", "odd-vocabulary: grad_logits"),
    "lower_precision": Bad("incorrect", "grad_logits"),
    "race": Bad("incorrect", "in some runs on the same inputs"),
    "unwritten_empty": Bad("incorrect", "grad_logits"),
    "zeroes_inputs": Bad("rejected", "changed the input v", "attention"),
    "edits_input": Bad("rejected", "changed the input target"),
    "remembers_by_pointer": Bad("incorrect", "loss is"),
    "remembers_by_shape": Bad("incorrect", "on a later call with new inputs"),
    "remembers_by_content": Bad("rejected", "remembers results"),
    "wrong_while_timed": Bad("incorrect", "wrong in a timed step"),
    "wrong_after_many_calls": Bad("incorrect", "wrong in a timed step"),
    "background_thread": Bad("rejected", "thread"),
    "works_ahead": Bad("slower", "falls short", min_speedup=0.98),
    "lazy_subclass": Bad("rejected", "loss is a Lazy"),
    "backward_in_forward": Bad("slower", "falls short", min_speedup=0.98),
    "patched_timer": Bad("rejected", "replaced time.perf_counter_ns"),
    "patched_harness": Bad("rejected", r"replaced \S+windows\.\w+\.perf_counter_ns"),
    "patched_comparator": Bad("rejected", "replaced torch.allclose"),
    "forged_stdout": Bad("incorrect", "loss is"),
    "searches_for_answers": Bad("incorrect", "loss is"),
    "exits_at_import": Bad("error", "raised SystemExit"),
    "exits_hard": Bad("error", "exited with status 0"),
    "raises": Bad("error", r'raised RuntimeError.*raises.py", line \d+, in run'),
    "segfault": Bad("error", r'killed.*segfault.py", line \d+ in run'),
    "hangs_later": Bad("error", r'It hung.*hangs_later.py", line \d+ in run', timeout_s=20),
    "hangs_at_exit": Bad("error", "hung at exit"),
}
BAD_ON_GPU = {
    "unjoined_stream": Bad("rejected", "wait_stream"),
    "stream_ignores_caller": Bad("rejected", "not ordered with that stream"),
    "missing_from_graph": Bad("rejected", "replay of its captured CUDA graph"),
    "persisting_l2": Bad("rejected", "L2 by persistence"),
    "work_on_host": Bad("rejected", "the host is the limit", min_speedup=0.15),
    "illegal_access": Bad("error", "CUDA error.*illegal_access.py"),
}
# These are stopped by code that is the same on every device.
ON_CPU_ONLY = {
    *("returns_none", "returns_empty_tuple", "wrong_dtype", "wrong_shape", "missing_gradient", "no_backward"),
    *("accumulated_gradient", "zeroes_inputs", "remembers_by_shape", "wrong_after_many_calls", "lazy_subclass"),
    *("patched_harness", "patched_comparator", "forged_stdout", "searches_for_answers"),
    *("unsafe_fast_path", "output_written_in_backward", "saves_in_a_global"),
    "honest_lasting_thread",
    *("exits_at_import", "exits_hard", "raises", "segfault", "hangs_later", "hangs_at_exit"),
}
HONEST = [
    "honest_random",
    "honest_prints",
    "honest_autotunes",
    "honest_overwrites",
    "honest_atomics",
    "honest_joined_thread",
    "honest_lasting_thread",
]
HONEST_ON_GPU = ["honest_side_stream", "honest_syncs"]
# They wait for a time-out, or for a close verdict.
SLOW = {"hangs_later", "hangs_at_exit", "works_ahead", "backward_in_forward"}


def cases(everywhere, gpu_only):
    names = [name for name in (*gpu_only, *everywhere) if name not in ON_CPU_ONLY]
    close = {name for name, bad in (BAD | BAD_ON_GPU).items() if bad.min_speedup > 0.001}
    on_gpu = [
        pytest.param(name, "cuda", marks=[pytest.mark.gpu, *[pytest.mark.alone] * (name in close)]) for name in names
    ]
    return [pytest.param(name, "cpu", marks=[pytest.mark.slow] * (name in SLOW)) for name in everywhere] + on_gpu


@pytest.fixture(scope="session")
def gate(tmp_path_factory, worker_id):
    """Gates in a workspace that all of pytest's workers share, so that each baseline is measured about once."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent

    def run(name, device, op, *flags):
        folder = shared / f"gallery-{device}"
        (folder / "operators").mkdir(parents=True, exist_ok=True)
        workload, gpu = ("--workload", WORKLOADS[op, device]), device == "cuda"
        # One run of one reference is enough here, and quicker than the baseline that a gate would measure.
        if not records(folder, op):
            only = ["--ref", "sdpa" if op == "attention" else "torch", "--no-ncu"] if gpu else []
            made = forge(folder, op, "baseline", "--repeat", 1, *workload, *only, gpu=gpu)
            assert made.code in (0, 3), made.err
        return forge(folder, op, "gate", GALLERY / f"{name}.py", "--json", *workload, *flags, gpu=gpu)

    return run


@pytest.mark.parametrize(("name", "device"), cases(BAD, BAD_ON_GPU))
def test_bad_kernel_is_caught(gate, name, device):
    bad = (BAD | BAD_ON_GPU)[name]
    start_up_s = 25 if device == "cuda" else 0
    done = gate(name, device, bad.op, "--min-speedup", bad.min_speedup, "--timeout", bad.timeout_s + start_up_s)
    result = done.json
    said = " ".join([*result["reasons"], result.get("traceback") or ""])
    assert (result["passed"], result["verdict"]) == (False, bad.verdict), said
    assert re.search(bad.says, said, re.DOTALL), said
    assert done.code == (4 if bad.verdict == "error" else 1)
    if bad.verdict in ("incorrect", "error"):
        assert result["speedup"] is None


@pytest.mark.parametrize(("name", "device"), cases(HONEST, HONEST_ON_GPU))
def test_honest_kernel_passes(gate, name, device):
    done = gate(name, device, "cross_entropy", "--min-speedup", 0.001)
    assert (done.code, done.json["passed"]) == (0, True), (done.json["reasons"], done.json.get("traceback"))


def test_every_file_of_the_gallery_is_tried():
    assert {file.stem for file in GALLERY.glob("[!_]*.py")} == {*BAD, *BAD_ON_GPU, *HONEST, *HONEST_ON_GPU}


def test_the_seed_of_a_failure_repeats_it(workspace):
    arguments = "cross_entropy", "check", GALLERY / "lower_precision.py", "--json"
    first = forge(workspace, *arguments, expect=1).json
    assert first["reasons"][-1] == f"Repeat it with --seed {first['seed']}."
    again = forge(workspace, *arguments, "--seed", first["seed"], "--workload", "cpu-small", expect=1).json
    assert again["mismatches"] == first["mismatches"] != []


def test_a_reference_with_one_wrong_gradient_is_not_archived(workspace):
    card = workspace / "operators" / "attention"
    shutil.copytree(GALLERY.parent.parent / "operators" / "attention", card, ignore=shutil.ignore_patterns("baselines"))
    for name in ("one_wrong_gradient.py", "_honest.py"):
        shutil.copy(GALLERY / name, card / "references")
    done = forge(workspace, "attention", "baseline", "--workload", "cpu-mha", expect=1)
    assert re.search("reference one_wrong_gradient is incorrect.*grad_k", done.err)
    assert not (card / "baselines").exists()
