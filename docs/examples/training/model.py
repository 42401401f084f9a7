"""A small decoder that trains on a CPU."""

import torch
from torch import nn
from torch.nn import functional


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain, self.epsilon = nn.Parameter(torch.zeros(width)), 1e-5

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.epsilon) * (1 + self.gain)


def attend(q, k, v):
    scores = q @ k.mT / q.shape[-1] ** 0.5
    future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return scores.masked_fill(future, -torch.inf).softmax(-1) @ v


def gated(gate, up):
    return functional.silu(gate) * up


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.first_norm, self.second_norm = heads, Norm(width), Norm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(2 * width, width)

    def forward(self, x):
        q, k, v = self.qkv(self.first_norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.mix(attend(q, k, v).transpose(1, 2).flatten(2))
        return x + self.narrow(gated(*self.widen(self.second_norm(x)).chunk(2, dim=-1)))


class Decoder(nn.Module):
    def __init__(self, vocab, width=64, heads=4, layers=2):
        super().__init__()
        self.embedding, self.norm, self.head = nn.Embedding(vocab, width), Norm(width), nn.Linear(width, vocab)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))

    def forward(self, tokens):
        return self.head(self.norm(self.blocks(self.embedding(tokens))))
