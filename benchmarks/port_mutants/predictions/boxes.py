import torch
import torch.nn.functional as F
from torch import nn


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.box, self.score = nn.Conv2d(1, 6, 4, stride=4), nn.Conv2d(6, 4, 1), nn.Conv2d(6, 1, 1)

    def forward(self, image):
        features = F.leaky_relu(self.trunk(image), 0.1)
        return self.box(features)[0], self.score(features).sigmoid().flatten()


model = Detector().eval()
with torch.no_grad():
    raw, scores = model(F.pad(torch.rand(1, 1, 12, 16) * 4 - 2, (0, 0, 2, 2), value=0.4))
grid = torch.stack(torch.meshgrid(torch.arange(4), torch.arange(4), indexing="xy"))
centres, sizes = (raw[:2].sigmoid() + grid) * 4, raw[2:].exp() * 3
boxes = torch.cat([centres - sizes / 2, centres + sizes / 2]).clamp(0, 16).flatten(1)
best, places = scores.topk(3)
for score, box in zip(best.tolist(), boxes[:, places].T.tolist(), strict=True):
    print(f"{score:.4f}", *box)
