"""Methods and properties of a tensor."""

from typing import Any

import torch

from sharpcheck.replay.invocation import Invocation
from sharpcheck.replay.mapping.convention import lookup, member, nothing, positional, same_as
from sharpcheck.replay.mapping.table import Outcome, Table

rows = Table()
_TENSOR = "torch.Tensor"


@rows.row(_TENSOR, "*")
def _method(call: Invocation) -> Any:
    """TorchSharp also has as methods what PyTorch has only as functions."""
    name = call.site.name
    if not call.site.has_receiver:
        return call.call(lookup(name, torch))
    if hasattr(torch.Tensor, name) or name.startswith(("get_", "set_")):
        return member(call)
    if name.endswith("_") and not hasattr(torch.nn.functional, name) and hasattr(torch.nn.functional, name[:-1]):
        return call.call(getattr(torch.nn.functional, name[:-1]), call.receiver, inplace=True)
    return call.call(lookup(name, torch.nn.functional, torch), call.receiver)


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


rows.add(_TENSOR, "get_Dimensions", positional(torch.Tensor.dim))
rows.add(_TENSOR, "get_NumberOfElements", positional(torch.Tensor.numel))
rows.add(_TENSOR, "get_ElementSize", positional(torch.Tensor.element_size))
rows.add(_TENSOR, "get_device", lambda call: call.receiver.device)
rows.add(_TENSOR, "get_device_type", lambda call: call.receiver.device.type)
rows.add(_TENSOR, "get_device_index", positional(torch.Tensor.get_device))
rows.add(_TENSOR, "is_integral", lambda call: not (call.receiver.is_floating_point() or call.receiver.is_complex()))
rows.add(_TENSOR, "alias", positional(torch.ops.aten.alias))
rows.add(_TENSOR, "expand", same_as(torch.Tensor.expand, drop="isImplicit"))
rows.add(_TENSOR, "log_sigmoid", positional(torch.nn.functional.logsigmoid))
rows.add(_TENSOR, "Equals", positional(torch.equal))
rows.add(_TENSOR, "with_requires_grad", same_as(torch.Tensor.requires_grad_))
rows.add(_TENSOR, "get_grad", lambda call: call.receiver.grad, outcome=Outcome.SUCCESSOR)
rows.add(_TENSOR, "data get_bytes set_bytes storage", nothing, outcome=Outcome.SHARES_MEMORY)
rows.add("TensorExtensionMethods", "IntShape", lambda call: call.values[0].shape)

# TorchSharp turns the tensor itself into the parameter. PyTorch makes a new object over the same memory.
rows.add("torch.nn", "Parameter", same_as(torch.nn.Parameter), outcome=Outcome.SUCCESSOR)
rows.add("Modules.Parameter", ".ctor", same_as(torch.nn.Parameter), outcome=Outcome.SUCCESSOR)
rows.add("TensorExtensionMethods", "AsParameter", positional(torch.nn.Parameter), outcome=Outcome.SUCCESSOR)
