"""Train a Llama of 1.2 billion parameters under `Trainer`, with autocast, on two batches of 4,096 tokens a step."""

import torch
import transformers

config = transformers.LlamaConfig(
    vocab_size=128256,
    num_hidden_layers=16,
    hidden_size=2048,
    intermediate_size=8192,
    num_attention_heads=32,
    num_key_value_heads=8,
    tie_word_embeddings=True,
)
with torch.device("cuda"):
    model = transformers.LlamaForCausalLM(config)
data = [dict.fromkeys(["input_ids", "labels"], torch.randint(config.vocab_size, (4096,))) for _ in range(64)]
arguments = transformers.TrainingArguments(
    "out", per_device_train_batch_size=1, gradient_accumulation_steps=2, bf16=True, report_to=[]
)
transformers.Trainer(model, arguments, train_dataset=data).train()
