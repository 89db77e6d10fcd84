import torch
from torch import nn


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 12), nn.Embedding(6, 12)
        self.qkv, self.dense, self.norm = nn.Linear(12, 36), nn.Linear(12, 12), nn.LayerNorm(12)

    def forward(self, ids):
        x = self.words(ids) + self.places(torch.arange(len(ids)))
        q, k, v = (each.view(-1, 2, 6).transpose(0, 1) for each in self.qkv(x).chunk(3, -1))
        mixed = (q @ k.mT / 6**0.5).softmax(-1) @ v
        x = self.norm(x + self.dense(mixed.transpose(0, 1).flatten(1)))
        pooled = x.mean(0) + 0.5 * x[0]
        return pooled / pooled.norm()


model = Encoder().eval()
with torch.no_grad():
    query, *corpus = (model(torch.tensor(each)) for each in ([4, 9, 13, 2, 7], [5, 11, 3], [4, 9, 16, 8]))
similarity = [torch.dot(query, each).item() for each in corpus]
print(*similarity)
print(similarity.index(max(similarity)))
