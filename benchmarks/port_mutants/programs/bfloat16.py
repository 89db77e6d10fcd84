import torch
from torch import nn

data = (torch.randn(16, 6) * 1.5).bfloat16()
encoder, decoder = nn.Linear(6, 8).bfloat16(), nn.Linear(4, 6).bfloat16()
nn.init.constant_(encoder.bias, -0.25)
weights = [*encoder.parameters(), *decoder.parameters()]
optimizer = torch.optim.SGD(weights, 0.1, momentum=0.8)
for _ in range(4):
    mean, spread = encoder(data).chunk(2, dim=1)
    spread = spread.tanh()
    sample = torch.addcmul(mean, torch.randn_like(mean), spread.exp().sqrt())
    divergence = (mean**2).mean() + (spread.exp() - spread).mean()
    loss = ((decoder(sample) - data) ** 2).mean() + 0.3 * divergence
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(weights, 0.8)
    optimizer.step()
    print("loss", loss.item())
