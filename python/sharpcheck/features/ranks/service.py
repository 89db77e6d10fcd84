"""Answers what SharpCheck.Distributed asks, on the program's own tensors."""

import json
from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from sharpcheck.features.ranks import collectives
from sharpcheck.features.ranks.data_parallel import DataParallel
from sharpcheck.features.ranks.group import Group

Request: TypeAlias = dict[str, Any]


class _ForwardThrewError(Exception):
    """C# has kept the exception, and will throw it again."""


class DistributedService:
    def __init__(self, group: Group, native: Any) -> None:
        """`native` gives the tensors that the program's handles stand for."""
        self._group, self._native = group, native
        self.wrappers: dict[int, DataParallel] = {}
        self.latest: Request = {}
        """What the program has asked for last."""

    def serve(self, text: str, forward: Callable[[], str | None] | None) -> str | None:
        """Gives the message of the exception that C# is to throw, if any."""
        request = self.latest = json.loads(text)
        try:
            self._act(request, forward)
        except _ForwardThrewError:
            pass
        except (RuntimeError, ValueError, TypeError) as error:
            return str(error)
        return None

    def _act(self, request: Request, forward: Callable[[], str | None] | None) -> None:
        if forward is not None:
            self._forward(request, forward)
        elif request["name"] == "DataParallel":
            self._wrap(request)
        elif request["name"] == "Release":
            self.wrappers.pop(request["id"], None)
        else:
            self._collective(request, self._aliases(request["tensors"]))

    def _collective(self, request: Request, tensors: list[torch.Tensor]) -> None:
        name = request["name"]
        details = [collectives.describe(each) for each in tensors[:1]]
        details += [f"{key}: {request[key]}" for key in ("op", "source") if key in request]
        with self._group.meeting(f"{name}({', '.join(details)})"):
            if name == "AllReduce":
                collectives.all_reduce(tensors[0], request["op"])
            elif name == "AllGather":
                collectives.all_gather(tensors[1:], tensors[0])
            elif name == "Broadcast":
                collectives.broadcast(tensors[0], request["source"])

    def _wrap(self, request: Request) -> None:
        self.wrappers[request["id"]] = DataParallel(
            self._group,
            [self._native.original(handle) for handle in request["parameters"]],
            self._aliases(request["buffers"]),
            find_unused=request["find_unused"],
            broadcast_buffers=request["broadcast_buffers"],
        )

    def _forward(self, request: Request, forward: Callable[[], str | None]) -> None:
        wrapper = self._wrapper_of(request)
        handles: list[int] = []
        outputs: list[torch.Tensor] = []

        def run() -> list[torch.Tensor]:
            if (answer := forward()) is None:
                raise _ForwardThrewError
            # Only the search for unused parameters looks at them.
            handles.extend(dict.fromkeys(json.loads(answer)) if wrapper.find_unused else ())
            outputs.extend(map(self._native.original, handles))
            return outputs

        passed_on = wrapper.forward(run, self._aliases(request["buffers"]), sync=request["sync"])
        for handle, output, successor in zip(handles, outputs, passed_on, strict=True):
            if successor is not output and successor.grad_fn is not None:
                self._native.reroute(handle, successor)

    def _wrapper_of(self, request: Request) -> DataParallel:
        if (wrapper := self.wrappers.get(request["id"])) is None:
            raise ValueError("This DistributedDataParallel has been disposed.")
        return wrapper

    def _aliases(self, handles: list[int]) -> list[torch.Tensor]:
        return [self._native.view(handle).data for handle in handles]
