import torch

x = torch.rand(12, 4) * 2 - 1
y = (3 * x).sin().sum(1, keepdim=True)
first = (torch.randn(4, 5) / 2).requires_grad_()
bias = torch.full((5,), 0.1, requires_grad=True)
last = torch.empty(5, 1).uniform_(-0.5, 0.5).requires_grad_()
average = last.detach().clone()
for step in range(1, 5):
    hidden = torch.tanh((x + 0.05 * torch.randn_like(x)) @ first + bias)
    loss = ((hidden @ last - y) ** 2).mean() + 0.01 * (first**2).sum()
    loss.backward()
    with torch.no_grad():
        for weight in (first, bias, last):
            weight -= 0.3 / step * weight.grad
            weight.grad = None
        average = 0.8 * average + 0.2 * last
    print("loss", loss.item())
print((torch.tanh(x @ first + bias) @ average - y).square().mean().item())
