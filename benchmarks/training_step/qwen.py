"""Train Qwen3.5 in bf16 in a plain loop, on one sequence of 8,192 random tokens a step."""

import torch
import transformers

config = transformers.Qwen3_5TextConfig(
    num_hidden_layers=24,
    hidden_size=2048,
    intermediate_size=6144,
    num_attention_heads=8,
    num_key_value_heads=2,
    linear_num_value_heads=16,
    use_cache=False,
)
with torch.device("cuda"):
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
for _ in range(100):
    tokens = torch.randint(config.vocab_size, (1, 8192), device="cuda")
    model(input_ids=tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
