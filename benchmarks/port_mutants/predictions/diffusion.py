import torch
from torch import nn

labels, net = nn.Embedding(3, 4), nn.Sequential(nn.Linear(10, 12), nn.GELU(), nn.Linear(12, 5))
betas = torch.linspace(0.05, 0.3, 4)
alphas = 1 - betas
kept = alphas.cumprod(0)
x = torch.randn(2, 5)
with torch.no_grad():
    for t in reversed(range(4)):
        given = torch.cat([x.repeat(2, 1), torch.full((4, 1), t / 4), labels(torch.tensor([0, 0, 2, 2]))], 1)
        free, guided = net(given).chunk(2)
        noise = free + 2.5 * (guided - free)
        x = (x - betas[t] / (1 - kept[t]).sqrt() * noise) / alphas[t].sqrt()
        x = x + betas[t].sqrt() * torch.randn_like(x) * 0.5
print((x * 0.2 + 0.5).clamp(0, 1))
