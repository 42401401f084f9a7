"""Small models of transformers under its `Trainer`, with autocast, accumulation and checkpointing."""

import importlib.util

import pytest
from support import forge

LIBRARIES = ("transformers", "accelerate")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not all(map(importlib.util.find_spec, LIBRARIES)), reason="needs transformers and accelerate"),
]

SCRIPT = """
import torch, transformers as T
sizes = dict(vocab_size=1000, hidden_size=64, intermediate_size=128, num_attention_heads=4, num_key_value_heads=2)
model = {}
data = [dict.fromkeys(["input_ids", "labels"], torch.randint(1000, (64,))) for _ in range(64)]
arguments = T.TrainingArguments(
    "out", per_device_train_batch_size=2, gradient_accumulation_steps=2, gradient_checkpointing=True, bf16=True,
    save_steps=1, use_cpu=True, report_to=[],
)
T.Trainer(model, arguments, train_dataset=data).train()
"""
LLAMA = "T.LlamaForCausalLM(T.LlamaConfig(**sizes, num_hidden_layers=2))"
QWEN = """T.Qwen3_5ForCausalLM(T.Qwen3_5TextConfig(
    **sizes, num_hidden_layers=4, head_dim=32, linear_num_value_heads=2, linear_num_key_heads=2,
    linear_key_head_dim=16, linear_value_head_dim=16,
))"""
OF_BOTH = {"attention", "cross_entropy", "embedding", "rms_norm", "rope", "swiglu"}


@pytest.mark.parametrize(
    ("model", "ops"),
    [(LLAMA, OF_BOTH), (QWEN, OF_BOTH | {"causal_conv1d", "gated_delta_rule", "gated_rms_norm"})],
    ids=["llama", "qwen"],
)
def test_every_card_of_the_model_is_matched_and_its_plain_reference_passes(project, model, ops):
    (project.folder / "train.py").write_text(SCRIPT.format(model))
    mlp = "transformers.models." + (
        "llama.modeling_llama.LlamaMLP" if model == LLAMA else "qwen3_5.modeling_qwen3_5.Qwen3_5MLP"
    )
    captured = project.run("capture", "--site", mlp, "--json", expect=0).json
    assert {each["op"] for each in captured["sites"]} == ops | {None}
    uses = [word for op in ops for word in ("--use", f"{op}={'sdpa' if op == 'attention' else 'torch'}")]
    assert len(project.run("step", *uses, "--min-speedup", 0.01, "--json", expect=0).json["checked"]) == len(ops)
    assert not list(project.folder.glob("out/checkpoint*"))
    assert next(each for each in captured["sites"] if each["op"] == "cross_entropy")["name"].endswith("ForCausalLMLoss")
    block = next(each for each in captured["sites"] if each["name"].endswith("MLP.forward"))
    assert block["problem"], block["no_problem"]
    forge(project.folder, "new", "mlp", "--from", f".forge/capture/sites/{block['name']}.py", expect=0)
    forge(project.folder, "mlp", "check", "operators/mlp/candidates/example.py", expect=0)
