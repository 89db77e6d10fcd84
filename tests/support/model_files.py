"""Files as Python saves them, for C# programs to load. The catalogue's entries name them."""

import warnings

import safetensors.torch
import torch
from torch import nn


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        print("counting")
        self.total = self.total + x
        return self.total

    @torch.jit.export
    def get_total(self):
        return self.total


class Joiner(nn.Module):
    def forward(self, parts: list[torch.Tensor]):
        return (torch.cat(parts),)


def write_into(folder):
    state = nn.Linear(2, 2).state_dict()
    torch.save(state, folder / "linear.pt")
    torch.save(state | {"weight": state["weight"].t()}, folder / "transposed.pt")
    torch.save(dict(nn.Linear(2, 2).named_parameters()), folder / "parameters.pt")
    norm = {key: each for key, each in nn.BatchNorm1d(2).state_dict().items() if each.dim()}
    safetensors.torch.save_file(norm, folder / "norm.safetensors")
    net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Dropout())
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(net).save(folder / "script.pt")
        torch.jit.script(net.double()).save(folder / "script-float64.pt")
        torch.jit.freeze(torch.jit.trace(net.float().eval(), torch.ones(3, 2))).save(folder / "frozen.pt")
        torch.jit.script(Counter()).save(folder / "counter.pt")
        torch.jit.script(Joiner()).save(folder / "joiner.pt")
    return folder
