"""Methods and properties of a tensor."""

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from sharpcheck.engine.mapping.convention import (
    attribute_name,
    lookup,
    member,
    nothing,
    positional,
    resolved_by,
    same_as,
    spread,
)
from sharpcheck.engine.mapping.functional import IN_PLACE
from sharpcheck.engine.mapping.table import ResultKind, Table
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.model.events import Site

rows = Table()
_TENSOR = "torch.Tensor"


def _counterpart(site: Site, _: type) -> Any:
    """The name of a tensor's own member, or else a function: TorchSharp has many of those as methods."""
    name = site.name
    if not site.has_receiver:
        return lookup(name, torch)
    if hasattr(torch.Tensor, name) or name.startswith(("get_", "set_")):
        return attribute_name(site, torch.Tensor)
    if name.endswith("_") and not hasattr(functional, name):
        return IN_PLACE.get(name[:-1]) or partial(lookup(name[:-1], functional), inplace=True)
    return lookup(name, functional, torch)


@rows.row(_TENSOR, "*")
@resolved_by(_counterpart)
def _method(call: Invocation, counterpart: Any) -> Any:
    if not isinstance(counterpart, str):
        return same_as(counterpart)(call)
    # Only the functions take `out`.
    return same_as(lookup(counterpart, torch))(call) if "out" in call else member.apply(call, counterpart)


@rows.row(_TENSOR, "to to_type")
def _to(call: Invocation) -> Any:
    call.drop("disposeAfter")
    return call.call(call.receiver.to)


@rows.row(_TENSOR, "sum")
def _sum(call: Invocation) -> Any:
    call.gather("dim", "dim0", "dim1", "dim2")
    return member(call)


@rows.row(_TENSOR, "type")
def _type(call: Invocation) -> Any:
    return call["typeFunc"](call.receiver) if "typeFunc" in call else call.receiver.type(call.values[0])


@rows.row(_TENSOR, "elu elu_")
def _elu(call: Invocation) -> Any:
    """Only the operator itself takes the two scales."""
    return same_as(getattr(torch.ops.aten if "scale" in call else functional, call.site.name))(call)


@rows.row(_TENSOR, "random_")
def _random(call: Invocation) -> Any:
    call.convert("from", int)
    call.convert("to", int)
    return member(call)


@rows.row(_TENSOR, "rename rename_ refine_names align_to")
@resolved_by(lambda site, _: lookup(site.name, torch.Tensor))
def _naming(call: Invocation, method: Any) -> Any:
    return spread(method)(call)


rows.add(_TENSOR, "get_SparseIndices", positional(torch.Tensor._indices))
rows.add(_TENSOR, "get_SparseValues", positional(torch.Tensor._values))
rows.add(_TENSOR, "get_Dimensions", positional(torch.Tensor.dim))
rows.add(_TENSOR, "get_NumberOfElements", positional(torch.Tensor.numel))
rows.add(_TENSOR, "get_ElementSize", positional(torch.Tensor.element_size))
rows.add(_TENSOR, "get_device", lambda call: call.receiver.device)
rows.add(_TENSOR, "get_device_type", lambda call: call.receiver.device.type)
rows.add(_TENSOR, "get_device_index", positional(torch.Tensor.get_device))
rows.add(_TENSOR, "is_integral", lambda call: not (call.receiver.is_floating_point() or call.receiver.is_complex()))
rows.add(_TENSOR, "alias", positional(torch.ops.aten.alias))
rows.add(_TENSOR, "expand", same_as(torch.Tensor.expand, drop="isImplicit"))
rows.add(_TENSOR, "log_sigmoid", positional(functional.logsigmoid))
rows.add(_TENSOR, "Equals", positional(torch.equal))
rows.add(_TENSOR, "with_requires_grad", same_as(torch.Tensor.requires_grad_))
rows.add(_TENSOR, "get_grad", lambda call: call.receiver.grad, outcome=ResultKind.SUCCESSOR)
rows.add(_TENSOR, "data get_bytes set_bytes storage", nothing, outcome=ResultKind.SHARES_MEMORY)
rows.add("TensorExtensionMethods", "IntShape", lambda call: call.values[0].shape)

# TorchSharp turns the tensor itself into the parameter. PyTorch makes a new object over the same memory.
rows.add("torch.nn", "Parameter", same_as(torch.nn.Parameter), outcome=ResultKind.SUCCESSOR)
rows.add("Modules.Parameter", ".ctor", same_as(torch.nn.Parameter), outcome=ResultKind.SUCCESSOR)
rows.add("TensorExtensionMethods", "AsParameter", positional(torch.nn.Parameter), outcome=ResultKind.SUCCESSOR)
