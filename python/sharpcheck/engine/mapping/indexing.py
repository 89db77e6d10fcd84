"""Reading and writing parts of a tensor."""

import operator
from typing import Any

import torch

from sharpcheck.engine.mapping.convention import positional
from sharpcheck.engine.mapping.table import Table
from sharpcheck.engine.twins.invocation import Invocation

rows = Table()


def _key(indices: list[Any]) -> tuple[Any, ...]:
    """C# takes indices one by one, or as one array."""
    return tuple(indices[0]) if len(indices) == 1 and isinstance(indices[0], list) else tuple(indices)


@rows.row("torch.Tensor", "get_TensorItems index")
def _read(call: Invocation) -> Any:
    return call.apply(operator.getitem, call.receiver, _key(call.values))


@rows.row("torch.Tensor", "set_TensorItems")
def _assign(call: Invocation) -> Any:
    *indices, value = call.values
    return call.apply(operator.setitem, call.receiver, _key(indices), value)


@rows.row("torch.Tensor", "index_put_")
def _put(call: Invocation) -> Any:
    if call.take("accumulate"):
        return call.receiver.index_put_(tuple(call["indices"]), call["value"], accumulate=True)
    call.apply(operator.setitem, call.receiver, tuple(call["indices"]), call["value"])
    return call.receiver


rows.add("torch.Tensor", "slice", positional(torch.ops.aten.slice))
rows.add("torch.Tensor", "nonzero_as_list", lambda call: call.receiver.nonzero(as_tuple=True))


@rows.row("torch torch.Tensor", "hsplit vsplit dsplit")
def _split(call: Invocation) -> Any:
    *tensor, sections = call.values
    sections = sections.tolist() if isinstance(sections, torch.Tensor) else sections
    return getattr(torch, call.site.name)(*(tensor or [call.receiver]), sections)
