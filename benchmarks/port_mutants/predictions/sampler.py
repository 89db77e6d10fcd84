import torch
from torch import nn

embed, cell, head = nn.Embedding(24, 8), nn.GRUCell(8, 10), nn.Linear(10, 24)
token, state, used, text = torch.tensor([2, 9]), None, torch.zeros(2, 24), []
with torch.no_grad():
    for _ in range(6):
        state = cell(embed(token), state)
        logits = (head(state) * 3 - 0.6 * used) / 0.8
        logits[logits < logits.topk(5).values[:, -1:]] = -float("inf")
        token = torch.multinomial(logits.softmax(-1), 1)[:, 0]
        used[torch.arange(2), token] += 1
        text.append(token)
print(*torch.stack(text, 1).flatten().tolist())
