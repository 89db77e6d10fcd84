import copy
import random

import torch
from torch import nn

states = torch.linspace(-1, 1, 36).sin().view(12, 3)
rewards, actions = states.sum(1) * 0.5, torch.arange(12) % 2
policy = nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.Linear(6, 2))
target = copy.deepcopy(policy)
optimizer = torch.optim.Adam(policy.parameters(), lr=0.05)
for step in range(5):
    rows = torch.tensor([random.randrange(11) for _ in range(6)])
    value = policy(states[rows])[torch.arange(6), actions[rows]]
    with torch.no_grad():
        expected = rewards[rows] + 0.9 * target(states[rows + 1]).amax(1)
    loss = nn.functional.smooth_l1_loss(value, expected, beta=0.5)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_value_(policy.parameters(), 0.1)
    optimizer.step()
    if step % 2:
        target.load_state_dict(policy.state_dict())
    print("loss", loss.item())
