import torch
from torch import nn


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(5, 8)
        self.mean = nn.Linear(8, 2)
        self.log_variance = nn.Linear(8, 2)
        self.decoder = nn.Linear(2, 5)

    def forward(self, x):
        hidden = self.encoder(x).tanh()
        mean, log_variance = self.mean(hidden), self.log_variance(hidden)
        code = mean + torch.randn_like(mean) * (0.5 * log_variance).exp()
        return (self.decoder(code) - x).square().mean() + 0.1 * (mean.square() + log_variance.exp()).mean()


model = Autoencoder()
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(3):
    x = torch.rand(8, 5)
    model.zero_grad()
    model(x).backward()
    optimizer.step()
