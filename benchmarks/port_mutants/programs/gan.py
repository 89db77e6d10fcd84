import torch
from torch import nn

torch.manual_seed(2)
generator = nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.Linear(6, 2))
critic = nn.Sequential(nn.Linear(2, 5), nn.LeakyReLU(0.2), nn.Linear(5, 1))
for_generator = torch.optim.Adam(generator.parameters(), lr=0.03, betas=(0.5, 0.999))
for_critic = torch.optim.SGD(critic.parameters(), 0.2, momentum=0.5, nesterov=True)
criterion = nn.BCEWithLogitsLoss()
for _ in range(3):
    real = torch.randn(8, 2) * 0.5 + 1
    fake = generator(torch.randn(8, 3))
    on_real = criterion(critic(real), torch.full((8, 1), 0.9))
    on_fake = criterion(critic(fake.detach()), torch.zeros(8, 1))
    for_critic.zero_grad()
    on_real.backward()
    on_fake.backward()
    for_critic.step()
    fooled = criterion(critic(fake), torch.ones(8, 1))
    for_generator.zero_grad()
    fooled.backward()
    for_generator.step()
    print(on_real.item(), on_fake.item(), fooled.item())
with torch.no_grad():
    print(generator(torch.randn(4, 3)).mean().item())
