"""Train the decoder on random tokens. It knows nothing of forge."""

import torch
from model import Decoder

VOCAB = 512
device = "cuda" if torch.cuda.is_available() else "cpu"
model = Decoder(VOCAB).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for step in range(100):
    tokens = torch.randint(VOCAB, (2, 257), device=device)
    logits = model(tokens[:, :-1])
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.3f}")
    torch.save(model.state_dict(), "checkpoint.pt")
