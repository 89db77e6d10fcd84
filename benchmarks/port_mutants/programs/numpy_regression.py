import numpy as np
import torch
from torch import nn

generator = np.random.default_rng(0)
inputs = generator.uniform(-2, 2, (32, 3)).astype(np.float32)
targets = 1.5 * inputs[:, 0] - inputs[:, 1] * inputs[:, 2] + generator.normal(0, 0.2, 32)
x, y = torch.from_numpy(inputs) / 2, torch.tensor(targets).float()[:, None]
model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=0.01)
for _ in range(2):
    for rows in generator.permutation(32).reshape(2, 16):
        loss = nn.functional.mse_loss(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print("loss", loss.item())
print((model(x) - y).abs().mean().item())
