import sys

import torch
from torch import nn

torch.manual_seed(0)
embed, cell, head = nn.Embedding(50, 32), nn.GRUCell(32, 32), nn.Linear(32, 50)
token, state, made = torch.zeros(1, dtype=torch.int64), torch.zeros(1, 32), []
with torch.no_grad():
    for _ in range(int(sys.argv[1])):
        state = cell(embed(token), state)
        token = head(state).softmax(-1).multinomial(1).view(1)
        made.append(token.item())
print(*made)
