"""The original of wide-port.cs."""

import sys

import torch
from torch import nn

width = int(sys.argv[1])
torch.manual_seed(103)
model = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(width, width), nn.Tanh())))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)

for _ in range(4):
    optimizer.zero_grad()
    model(torch.randn(8, width)).square().mean().backward()
    optimizer.step()
