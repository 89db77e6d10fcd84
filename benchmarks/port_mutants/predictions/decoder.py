import torch
import torch.nn.functional as F
from torch import nn


def rotate(x):
    angles = torch.arange(x.size(2))[:, None] / 100 ** (torch.arange(0, 8, 2) / 8)
    angles = torch.cat([angles, angles], -1)
    return x * angles.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * angles.sin()


def norm(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 0.01)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(30, 16)
        self.qkv, self.output = nn.Linear(16, 48, bias=False), nn.Linear(16, 16, bias=False)
        self.gate, self.up = nn.Linear(16, 24, bias=False), nn.Linear(16, 24, bias=False)
        self.down, self.head = nn.Linear(24, 16, bias=False), nn.Linear(16, 30, bias=False)

    def forward(self, ids):
        x = self.embed(ids)
        q, k, v = (each.unflatten(2, (2, 8)).transpose(1, 2) for each in self.qkv(norm(x)).chunk(3, -1))
        mixed = F.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
        x = x + self.output(mixed.transpose(1, 2).flatten(2))
        h = norm(x)
        x = x + self.down(F.silu(self.gate(h)) * self.up(h))
        return self.head(norm(x))


model = Decoder().eval()
ids = torch.tensor([[3, 17, 8, 21]])
with torch.inference_mode():
    for _ in range(4):
        chance, token = (model(ids)[:, -1] / 0.7).softmax(-1).max(-1)
        ids = torch.cat([ids, token[None]], 1)
        print(token.item(), f"{chance.item():.5f}")
