"""A one-block transformer that learns to continue a sequence. Port.cs is its port, with one mistake."""

import math

import torch
from torch import nn

VOCAB, CONTEXT, WIDTH, HEADS = 17, 8, 24, 4


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.in_proj = nn.Linear(WIDTH, 3 * WIDTH)
        self.out_proj = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        batch, length, _ = x.shape
        q, k, v = (each.view(batch, length, HEADS, -1).transpose(1, 2) for each in self.in_proj(x).chunk(3, dim=2))
        scores = q @ k.transpose(2, 3) / math.sqrt(q.size(-1))
        future = torch.ones(length, length).triu(1).bool()
        weights = scores.masked_fill(future, -math.inf).softmax(-1)
        return self.out_proj((weights @ v).transpose(1, 2).reshape(batch, length, WIDTH))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.token_embedding = nn.Embedding(VOCAB, WIDTH)
        self.position_embedding = nn.Embedding(CONTEXT, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.self_attention = SelfAttention()
        self.head = nn.Linear(WIDTH, VOCAB)

    def forward(self, tokens):
        x = self.token_embedding(tokens) + self.position_embedding(torch.arange(tokens.size(1)))
        x = x + self.self_attention(self.norm(x))
        return self.head(x)


def main():
    torch.manual_seed(0)
    model = Model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for step in range(1, 41):
        rows = (torch.randint(VOCAB, (16, 1)) + torch.randint(1, 4, (16, 1)) * torch.arange(CONTEXT + 1)) % VOCAB
        loss = nn.functional.cross_entropy(model(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())
        model.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
