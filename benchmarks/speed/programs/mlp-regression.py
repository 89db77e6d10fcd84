from collections import OrderedDict

import torch
from torch import nn

torch.manual_seed(1)

ROWS, FEATURES = 48, 3
inputs = [[(i * (j + 3) % 17) / 4 for j in range(FEATURES)] for i in range(ROWS)]
targets = [2 * a - b * c / 4 + 0.5 for a, b, c in inputs]

raw = torch.tensor(inputs)
y = torch.tensor(targets).unsqueeze(1)
x = (raw - raw.mean(0)) / raw.std(0)

model = nn.Sequential(
    OrderedDict(fc1=nn.Linear(FEATURES, 16), act1=nn.ReLU(), fc2=nn.Linear(16, 8), act2=nn.Tanh(), head=nn.Linear(8, 1))
)
criterion = nn.MSELoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(1, 9):
    loss = criterion(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"epoch {epoch} loss {loss.item():.7g}")

with torch.no_grad():
    fitted = model(x).flatten().tolist()
print(f"mae {sum(abs(p - t) for p, t in zip(fitted, targets, strict=True)) / ROWS:.7g}")
