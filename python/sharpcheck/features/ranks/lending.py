"""Answers SharpCheck.Distributed for a program in another process, which lends copies of its tensors.

PyTorch's DistributedDataParallel wraps copies of the parameters. After each backward of the program they are given its
gradients, and a backward that adds nothing sets off the wrapper's hooks. RemoteJob.cs is the other side.
"""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from sharpcheck.capture.separate.tensors import DTYPES
from sharpcheck.features.ranks.group import Group
from sharpcheck.features.ranks.service import DistributedService, Request


class _Copies(dict[int, torch.Tensor]):
    """By the program's handles. It stands for the native library, which would give the tensors themselves."""

    view = original = dict[int, torch.Tensor].__getitem__


class _Reach(torch.autograd.Function):
    """Reaches all the parameters, and gives a gradient of zeros to the chosen ones."""

    @staticmethod
    def forward(context: Any, chosen: list[bool], *parameters: torch.Tensor) -> torch.Tensor:
        context.pairs = list(zip(chosen, parameters, strict=True))
        return torch.zeros((), device="cpu")

    @staticmethod
    def backward(context: Any, *_: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, *(torch.zeros_like(each) if is_chosen else None for is_chosen, each in context.pairs)


_reach: Callable[..., Any] = _Reach.apply


class LendingService(DistributedService):
    def __init__(self, group: Group, folder: Path) -> None:
        self._copies, self._folder = _Copies(), folder
        self._parameters: dict[int, list[torch.Tensor]] = {}
        super().__init__(group, self._copies)

    def answer(self, text: str) -> None:
        request = json.loads(text)
        lent = list(self._read(request["lent"]))
        tensors = [tensor.clone().requires_grad_(requires_grad) for _, tensor, requires_grad in lent]
        self._copies.update((handle, tensor) for (handle, _, _), tensor in zip(lent, tensors, strict=True))
        given: list[torch.Tensor | None] = [self._copies[handle] for handle, _, _ in lent]
        with torch.set_grad_enabled(request["grad_mode"] or request["name"] != "Forward"):
            refusal = self.serve(text, (lambda: "[]") if request["name"] == "Forward" else None)
        self._copies.clear()
        if request["name"] == "Backward":
            given = [each.grad for each in self._parameters[request["id"]]]
        is_own = request.get("has_grad", [True] * len(lent))
        changed = {
            at: _bytes_of(new)
            for at, (new, (_, old, _)) in enumerate(zip(given, lent, strict=True))
            if new is not None and refusal is None and not (is_own[at] and _bytes_of(new) == _bytes_of(old))
        }
        (self._folder / "lent").write_bytes(b"".join(changed.values()))
        (self._folder / "reply").write_text(json.dumps({"refusal": refusal, "changed": list(changed)}))

    def _read(self, described: list[Any]) -> Iterator[tuple[int, torch.Tensor, bool]]:
        with (self._folder / "lent").open("rb") as file:
            for handle, code, shape, requires_grad in described:
                data = bytearray(file.read(math.prod(shape) * DTYPES[code].itemsize))
                flat = torch.frombuffer(data, dtype=DTYPES[code]) if data else torch.empty(0, dtype=DTYPES[code])
                yield handle, flat.view(shape), requires_grad

    def _act(self, request: Request, forward: Callable[[], str | None] | None) -> None:
        if request["name"] == "Backward":
            self._backward(request)
            return
        super()._act(request, forward)
        if request["name"] == "Release":
            self._parameters.pop(request["id"], None)

    def _wrap(self, request: Request) -> None:
        # All the others seem used at each forward, and PyTorch would advise against looking for unused ones.
        self._copies[0] = torch.zeros(1, requires_grad=True)
        super()._wrap(request | {"parameters": request["parameters"] + [0] * request["find_unused"]})
        self._parameters[request["id"]] = [self._copies[handle] for handle in request["parameters"]]

    def _forward(self, request: Request, forward: Callable[[], str | None]) -> None:
        """Before the program's. Which parameters go unused shows at the backward."""
        wrapper, parameters = self._wrapper_of(request), self._parameters[request["id"]]
        buffers = self._aliases(request["buffers"])
        wrapper.forward(lambda: [_reach([False] * len(parameters), *parameters)], buffers, sync=request["sync"])

    def _backward(self, request: Request) -> None:
        parameters, reached = self._parameters[request["id"]], request["reached"]
        for each, (handle, *_), has_grad in zip(parameters, request["lent"], request["has_grad"], strict=True):
            each.grad = self._copies[handle].detach() if has_grad else None
        # Only a wrapper that looks for unused parameters hears of those that have no part in the backward.
        finds_unused = self._wrapper_of(request).find_unused
        heard = [
            (is_reached, each)
            for is_reached, each in zip(reached, parameters, strict=True)
            if is_reached or finds_unused
        ]
        if any(each.requires_grad for _, each in heard):
            _reach([is_reached for is_reached, _ in heard], *(each for _, each in heard)).backward()


def _bytes_of(tensor: torch.Tensor) -> bytes:
    return tensor.detach().reshape(-1).view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
