import torch
from torch import nn

across, norm = nn.Linear(6, 6).bfloat16(), nn.LayerNorm(8).bfloat16()
widen, head = nn.Linear(8, 16).bfloat16(), nn.Linear(16, 4).bfloat16()
with torch.no_grad():
    x = (torch.randn(2, 6, 8) * 1.5).bfloat16()
    x = widen(norm(x + 0.5 * across(x.mT).mT))
    logits = head((x * x.sigmoid()).mean(1))
print((logits.float() * 3).softmax(1).tolist())
