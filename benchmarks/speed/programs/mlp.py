import sys

import torch
from torch import nn

steps = int(sys.argv[1]) if len(sys.argv) > 1 and sys.argv[1].isdigit() else 300
ROWS, BATCH = 4096, 64

torch.manual_seed(100)
images = torch.randn(ROWS, 784)
labels = (images.mm(torch.randn(784, 10)) + 20 * torch.randn(ROWS, 10)).argmax(1)

model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)

for step in range(1, steps + 1):
    rows = torch.randint(ROWS, (BATCH,))
    loss = criterion(model(images.index_select(0, rows)), labels.index_select(0, rows))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0 or step == steps:
        print(f"step {step} loss {loss.item():.7g}")
