import torch
from torch import nn

router, experts = nn.Linear(6, 3), nn.ModuleList(nn.Linear(6, 6) for _ in range(3))
norm, head = nn.LayerNorm(6), nn.Linear(6, 7)
with torch.no_grad():
    x = torch.randn(12, 6) * 2
    best, chosen = router(x).topk(2)
    shares = torch.zeros(12, 3).scatter(1, chosen, (best * 1.5).softmax(1))
    mixed = torch.einsum("te,ted->td", shares, torch.stack([each(x).relu() for each in experts], 1))
    print(*head(norm(x * 0.2 + mixed)).softmax(1).argmax(1).tolist())
