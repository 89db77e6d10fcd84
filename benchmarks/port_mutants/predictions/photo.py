import torch
import torch.nn.functional as F
from torch import nn

frames = (torch.arange(3 * 10 * 12 * 3) * 37 % 251).view(3, 10, 12, 3).byte()
stem = nn.Conv2d(3, 6, 3, padding=1), nn.BatchNorm2d(6, eps=0.1), nn.ReLU(), nn.MaxPool2d(2)
top = nn.Conv2d(6, 8, 3, padding=1), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)
model = nn.Sequential(*stem, *top).eval()
batch = frames[:, :, 1:11, [2, 1, 0]].permute(0, 3, 1, 2) / 255
batch = (batch - torch.tensor([0.48, 0.45, 0.4])[:, None, None]) / 0.22
with torch.no_grad():
    chances, labels = (model(F.interpolate(batch, size=8, mode="bilinear")) * 4).softmax(1).topk(2)
for (best, following), chance in zip(labels.tolist(), chances[:, 0].tolist(), strict=True):
    print(f"{best}: {chance:.5f}, then {following}")
