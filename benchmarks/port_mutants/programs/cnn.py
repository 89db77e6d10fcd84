import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
images = torch.randn(24, 1, 6, 6) * 2 + 0.5
labels = (images.flatten(1)[:, :18].sum(1) > 9).long()
scaled = (images - 0.5) / 2
features = nn.Conv2d(1, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4, momentum=0.2), nn.ReLU(), nn.MaxPool2d(2)
model = nn.Sequential(*features, nn.Dropout(0.25), nn.Flatten(), nn.Linear(36, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02, betas=(0.8, 0.999))
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
for _ in range(2):
    model.train()
    for x, y in DataLoader(TensorDataset(scaled[:16], labels[:16]), 8, shuffle=True):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y, label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        print("loss", loss.item())
    schedule.step()
    model.eval()
    with torch.no_grad():
        scores = model(scaled[16:])
    print("test loss", nn.functional.cross_entropy(scores, labels[16:]).item())
    print((scores.argmax(1) == labels[16:]).sum().item() / 8)
