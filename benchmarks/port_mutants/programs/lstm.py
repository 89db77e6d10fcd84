import torch
from torch import nn

text = torch.arange(60) * 5 % 7
head, lstm, embedding = nn.Linear(6, 7), nn.LSTM(4, 6, batch_first=True), nn.Embedding(7, 4)
nn.init.xavier_uniform_(head.weight, gain=1.5)
head.bias.data.zero_()
embedding.weight.data.uniform_(-0.5, 0.5)
weights = [*embedding.parameters(), *lstm.parameters(), *head.parameters()]
optimizer = torch.optim.RMSprop(weights, lr=0.02, alpha=0.9)
for _ in range(4):
    windows = torch.stack([text[at : at + 6] for at in torch.randint(50, (4,)).tolist()])
    states, _ = lstm(embedding(windows[:, :-1]))
    loss = nn.functional.cross_entropy(head(states).transpose(1, 2), windows[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(weights, 0.15)
    optimizer.step()
    print("perplexity", loss.exp().item())
