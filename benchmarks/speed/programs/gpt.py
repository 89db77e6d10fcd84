import math
import sys

import torch
import torch.nn.functional as F
from torch import nn

steps = int(sys.argv[1]) if len(sys.argv) > 1 and sys.argv[1].isdigit() else 30
VOCAB, WIDTH, SEQUENCE, BATCH = 65, 128, 64, 16


class Block(nn.Module):
    def __init__(self, sequence, width, heads):
        super().__init__()
        self.heads = heads
        self.ln1 = nn.LayerNorm(width)
        self.ln2 = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.proj = nn.Linear(width, width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)
        self.register_buffer("future", torch.ones(sequence, sequence, dtype=torch.bool).triu(1))

    def forward(self, x):
        b, t, c = x.shape
        q, k, v = self.qkv(self.ln1(x)).view(b, t, 3, self.heads, c // self.heads).permute(2, 0, 3, 1, 4).unbind(0)
        scores = q @ k.transpose(-2, -1) / math.sqrt(c // self.heads)
        mixed = scores.masked_fill(self.future, float("-inf")).softmax(-1) @ v
        x = x + self.proj(mixed.transpose(1, 2).reshape(b, t, c))
        return x + self.down(F.gelu(self.up(self.ln2(x))))


class Gpt(nn.Module):
    def __init__(self, vocab, sequence, width, heads, layers):
        super().__init__()
        self.tokens = nn.Embedding(vocab, width)
        self.positions = nn.Embedding(sequence, width)
        self.blocks = nn.ModuleList(Block(sequence, width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocab)

    def forward(self, idx):
        x = self.tokens(idx) + self.positions(torch.arange(idx.shape[1]))
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


torch.manual_seed(101)
model = Gpt(VOCAB, SEQUENCE, WIDTH, heads=4, layers=4)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, weight_decay=0.01)

for step in range(1, steps + 1):
    tokens = torch.randint(1, 4, (BATCH, SEQUENCE + 1)).cumsum(1).remainder(VOCAB)
    loss = F.cross_entropy(model(tokens[:, :-1]).view(-1, VOCAB), tokens[:, 1:].reshape(-1))
    model.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 5 == 0 or step == steps:
        print(f"step {step} loss {loss.item():.7g}")
