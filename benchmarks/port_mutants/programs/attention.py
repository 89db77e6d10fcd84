import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 8)
        self.position = nn.Parameter(torch.empty(5, 8).normal_(std=0.3))
        self.norm = nn.LayerNorm(8, eps=1e-3)
        self.qkv = nn.Linear(8, 24, bias=False)
        self.projection = nn.Linear(8, 8)
        nn.init.normal_(self.embedding.weight, std=0.5)
        self.projection.weight.data *= 0.7
        self.embedding.weight.data[0] = 0

    def forward(self, tokens):
        x = self.embedding(tokens) + self.position
        q, k, v = (each.view(3, 5, 2, 4).transpose(1, 2) for each in self.qkv(self.norm(x)).chunk(3, 2))
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return nn.functional.linear(x, self.embedding.weight)


torch.manual_seed(0)
model = Block()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.05, betas=(0.9, 0.95), weight_decay=0.1)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 3))
for _ in range(4):
    for _ in range(2):
        tokens = torch.randint(9, (3, 5))
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.roll(1, 1).flatten()) / 2
        loss.backward()
        print("loss", loss.item())
    optimizer.step()
    schedule.step()
    optimizer.zero_grad()
