"""The twin of a TorchScript module: an ordinary tree of modules with its tensors and modes, around the script."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from typing import Any, Self

import torch
from torch import nn

from sharpcheck.model import events


class _Script:
    """A copy of the twin shares it, and gives it its own tensors for a call."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.given: dict[str, Any] = {}

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Scripted(nn.Module):
    """PyTorch's own ScriptModule keeps its registries in native code, where the checks could not follow them."""

    def __init__(self, script: Any, parameters: dict[int, nn.Parameter] | None = None) -> None:
        super().__init__()
        self._script, parameters = _Script(script), {} if parameters is None else parameters
        self.training = getattr(script, "training", True)
        for name, tensor in script._parameters.items():
            if tensor is not None:
                self._parameters[name] = parameters.setdefault(
                    tensor._cdata, nn.Parameter(tensor, tensor.requires_grad)
                )
        self._buffers.update({name: each for name, each in script._buffers.items() if each is not None})
        self._modules.update({name: Scripted(child, parameters) for name, child in script._modules.items()})
        self._script.given = dict(self._buffers)

    @property
    def script(self) -> Any:
        """With this twin's tensors and modes."""
        for module in self.modules():
            if isinstance(module, Scripted):
                module._give()
        return self._script.module

    def forward(self, *arguments: Any) -> Any:
        return run(self.script, arguments)

    def train(self, mode: bool = True) -> Self:
        """A frozen script has no modes."""
        return super().train(mode) if self._script.module._c.hasattr("training") else self

    def _give(self) -> None:
        script = self._script
        for name, value in (*self._parameters.items(), *self._buffers.items(), ("training", self.training)):
            if script.given.get(name) is not value and script.module._c.hasattr(name):
                script.module._c.setattr(name, value)
                script.given[name] = value


def take_buffers(root: nn.Module) -> None:
    """For a program that looks at them. A script can assign a new tensor to a buffer, unseen by either side's list."""
    for module in root.modules():
        if isinstance(module, Scripted):
            module._give()
            own = {name: getattr(module._script.module, name) for name in module._buffers}
            module._buffers.update(own)
            module._script.given.update(own)


def run(function: Callable[..., Any], arguments: Any) -> Any:
    # The program's own run of the script does the printing.
    with redirect_stdout(io.StringIO()):
        return _without_single_tuples(function(*arguments))


def part_shown(view: events.ModuleView, objects: dict[int, Any], tensors: dict[int, torch.Tensor]) -> Scripted | None:
    """TorchSharp makes a new object for a script's submodule whenever it is listed, so it is known by its tensors."""
    shown = {name: id(tensors.get(getattr(each, "id", 0))) for name, each in (view.parameters | view.buffers).items()}
    parts = [part for each in objects.values() if isinstance(each, Scripted) for part in each.modules()]
    fitting = {part for part in parts if isinstance(part, Scripted) and dict(_identities(part)) == shown}
    return fitting.pop() if shown and len(fitting) == 1 else None


def _identities(module: nn.Module) -> Iterator[tuple[str, int]]:
    return ((name, id(each)) for name, each in module.state_dict(keep_vars=True).items())


def _without_single_tuples(value: Any) -> Any:
    """C# has no tuple of one item."""
    if not isinstance(value, list | tuple):
        return value
    items = [_without_single_tuples(each) for each in value]
    return items if isinstance(value, list) else items[0] if len(items) == 1 else tuple(items)
