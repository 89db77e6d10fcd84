"""Reading and writing parts of a tensor."""

from typing import Any

import torch

from sharpcheck.replay.invocation import Invocation
from sharpcheck.replay.mapping.table import Table

rows = Table()


def _key(indices: list[Any]) -> tuple[Any, ...]:
    """C# takes indices one by one, or as one array."""
    return tuple(indices[0]) if len(indices) == 1 and isinstance(indices[0], list) else tuple(indices)


rows.add("torch.Tensor", "get_TensorItems index", lambda call: call.receiver[_key(call.values)])


@rows.row("torch.Tensor", "set_TensorItems")
def _assign(call: Invocation) -> None:
    *indices, value = call.values
    call.receiver[_key(indices)] = value


@rows.row("torch.Tensor", "index_put_")
def _put(call: Invocation) -> Any:
    if call.take("accumulate"):
        return call.receiver.index_put_(tuple(call["indices"]), call["value"], accumulate=True)
    call.receiver[tuple(call["indices"])] = call["value"]
    return call.receiver


rows.add("torch.Tensor", "slice", lambda call: torch.ops.aten.slice(call.receiver, *call.values))
rows.add("torch.Tensor", "nonzero_as_list", lambda call: call.receiver.nonzero(as_tuple=True))


@rows.row("torch torch.Tensor", "hsplit vsplit dsplit")
def _split(call: Invocation) -> Any:
    *tensor, sections = call.values
    sections = sections.tolist() if isinstance(sections, torch.Tensor) else sections
    return getattr(torch, call.site.name)(*(tensor or [call.receiver]), sections)
