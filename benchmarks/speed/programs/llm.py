"""The original of llm.cs. Its first run saves the checkpoint."""

import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, HIDDEN = 2048, 16, 6656


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.project = nn.Linear(WIDTH, 3 * WIDTH, False), nn.Linear(WIDTH, WIDTH, False)
        self.up, self.down = nn.Linear(WIDTH, HIDDEN, False), nn.Linear(HIDDEN, WIDTH, False)
        self.cache = None

    def forward(self, x):
        queries, keys, values = self.qkv(self.norm1(x)).view(1, -1, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
        if self.cache is not None:
            keys, values = torch.cat([self.cache[0], keys], 2), torch.cat([self.cache[1], values], 2)
        attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=self.cache is None)
        self.cache = keys, values
        x = x + self.project(attended.transpose(1, 2).reshape(1, -1, WIDTH))
        return x + self.down(functional.silu(self.up(self.norm2(x))))


class Model(nn.Module):
    def __init__(self, layers, vocabulary):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.embed = nn.Embedding(vocabulary, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(layers)))
        self.head = nn.Linear(WIDTH, vocabulary, False)

    def forward(self, tokens):
        return self.head(self.norm(self.blocks(self.embed(tokens))))


layers = int(sys.argv[1])
torch.set_default_dtype(torch.bfloat16)
model, path = Model(layers, 1500 * layers).eval(), f"llm-{layers}.pt"
if not Path(path).exists():
    torch.save(model.state_dict(), path)
# Mapped and assigned, so that the program alone holds the model only once.
model.load_state_dict(torch.load(path, mmap=True), assign=True)

tokens, made = torch.tensor([[1, 15, 7, 99, 4, 23, 8, 42]]), []
with torch.no_grad():
    for _ in range(16):
        tokens = model(tokens)[:, -1].argmax(-1, keepdim=True)
        made.append(tokens.item())
print(*made)
