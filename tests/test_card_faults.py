"""Each card of the rest of a training step passes its references that need no GPU, and catches its faulty kernels."""

import pytest
import torch
from support import OPERATORS, ROOT, forge

from forgekernel.worker.scenarios.layout import with_layout

# By operator and workload: an honest file, and each fault with the check or the scenario that shows it.
CASES = {
    ("adamw", "cpu-small"): (
        "fused",
        {"eps_inside_the_root": "cpu-small", "decay_after_the_step": "cpu-small", "fixed_betas": "/other-settings"},
    ),
    ("causal_conv1d", "cpu-packed"): (
        "torch",
        {"sees_the_sequence_before": "cpu-packed", "skips_short_sequences": "/ragged"},
    ),
    ("embedding", "cpu-small"): (
        "torch",
        {"repeats_overwrite": "grad_weight", "padding_index_zero_is_lost": "/odd-and-padded"},
    ),
    ("embedding", "cpu-small@dtype=bfloat16"): ("torch", {"sums_in_16_bits": "grad_weight"}),
    ("gated_rms_norm", "cpu-small@dtype=bfloat16"): ("torch", {"fixed_eps": "/odd-rows"}),
    ("gated_rms_norm", "cpu-small"): (
        "torch",
        {"eps_outside_the_root": "/odd-rows", "overflowing_sigmoid": "values/saturated-gates"},
    ),
    ("grouped_mm", "cpu-small"): (
        "loop",
        {"empty_groups_shift_the_experts": "/empty-groups", "empty_groups_get_no_zeros": "/empty-groups"},
    ),
    ("layer_norm", "cpu-small"): (
        "torch",
        {"padding_in_the_variance": "/odd-shape", "variance_in_one_pass": "values/large-mean"},
    ),
    ("lora", "cpu-small"): ("addmm", {"no_gradient_through_the_update": "grad_x", "fixed_scale": "/odd-rows"}),
    ("swiglu", "cpu-small"): ("torch", {"overflowing_sigmoid": "/large-values", "ignores_gelu": "options/gelu"}),
}


@pytest.mark.parametrize(("op", "workload"), CASES)
def test_it_passes_an_honest_kernel_and_catches_each_fault(workspace, op, workload):
    honest, faults = CASES[op, workload]
    wanted = {f"{ROOT}/tests/gallery/cards/{op}.py:{name}": where for name, where in faults.items()}
    files = [f"{OPERATORS}/{op}/references/{honest}.py", *wanted]
    done = forge(workspace, op, "compare", *files, "--no-refs", "--workload", workload, "--seed", 1, "--json", expect=1)
    ranking = {each["name"]: each for each in done.json["workloads"][0]["ranking"]}
    assert ranking[files[0]]["verdict"] == "same", ranking[files[0]]["reasons"]
    for name, where in wanted.items():
        assert ranking[name]["verdict"] == "incorrect" and where in ranking[name]["reasons"][0], ranking[name][
            "reasons"
        ]


def test_an_input_that_a_card_makes_strided_can_be_broadcast():
    channels_first = torch.arange(24.0).view(2, 3, 4).mT
    with with_layout(lambda x: {"out": x + 0}, "x", "broadcast", upstream=False, overwritable=False) as run:
        assert torch.equal(run(x=channels_first)["out"], channels_first[:1].expand(2, 4, 3))
