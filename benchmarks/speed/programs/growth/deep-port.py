import sys

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(*[nn.Linear(8, 8) for _ in range(int(sys.argv[1]))])
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
for _ in range(5):
    model.zero_grad()
    model(torch.randn(16, 8)).square().mean().backward()
    optimizer.step()
