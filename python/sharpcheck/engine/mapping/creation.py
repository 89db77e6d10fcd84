"""Factories: tensors from sizes, from C# data, and from random draws."""

from typing import Any

import torch

from sharpcheck.engine.mapping.convention import lookup, same_as
from sharpcheck.engine.mapping.table import ResultKind, Table
from sharpcheck.engine.twins.errors import NotComputed, Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.spelling import NUMBER_TYPES
from sharpcheck.model.events import Numbers

rows = Table()

_SIZES = ("size", "sizes", "rows", "columns", "dim0", "dim1", "dim2", "dim3", "dimensions")


def _take_size(call: Invocation) -> list[int] | None:
    parts, rest = [], []
    for argument in call.arguments:
        if argument.name in _SIZES:
            parts.append(argument.value)
        else:
            rest.append(argument)
    call.arguments = rest
    return (parts[0] if isinstance(parts[0], list) else parts) if parts else None


def _sized(call: Invocation) -> Any:
    name, size = call.site.name, _take_size(call)
    if name.endswith("full"):
        call.rename(value="fill_value")
    if name.startswith("new_"):
        return call.call(lookup(name, call.receiver), size)
    # As methods, which PyTorch lacks, these fill the tensor that they are called on.
    return call.call(lookup(name, torch), size, **({"out": call.receiver} if call.site.has_receiver else {}))


rows.add("torch", "zeros ones full rand randn", _sized)
rows.add("torch.Tensor", "zeros ones full new_zeros new_ones new_full", _sized)
rows.add("torch", "empty", _sized, outcome=ResultKind.UNINITIALISED)
# It leaves garbage in the tensor that it is called on, so the twin takes whatever that holds.
rows.add("torch.Tensor", "empty", _sized, outcome=ResultKind.SHARES_MEMORY)
rows.add("torch.Tensor", "new_empty", _sized, outcome=ResultKind.UNINITIALISED)


@rows.row("torch", "sparse sparse_coo_tensor")
def _sparse(call: Invocation) -> Any:
    if "names" in call:
        raise Unmapped("PyTorch's sparse tensors have no names")
    return call.call(torch.sparse_coo_tensor)


@rows.row("torch", "eye")
def _eye(call: Invocation) -> Any:
    height, width = call.shift(), call.take("columns")
    names = call.take("names")
    return _named(call.call(torch.eye, height, *([] if width in (None, -1) else [width])), names)


def _named(tensor: torch.Tensor, names: list[str] | None) -> Any:
    """For the factories that take no names in PyTorch."""
    return tensor.refine_names(*names) if names else tensor


rows.add("torch.Tensor", "eye", lambda call: torch.eye(*call.values, out=call.receiver))


def _then_named(call: Invocation) -> Any:
    names = call.take("names")
    return _named(same_as(lookup(call.site.name, torch))(call), names)


rows.add("torch", "randint normal zeros_like ones_like full_like", _then_named)
rows.add("torch torch.Tensor", "empty_like", _then_named, outcome=ResultKind.UNINITIALISED)
rows.add("torch", "empty_strided", _then_named, outcome=ResultKind.UNINITIALISED)

# One number, drawn as an element of a tensor of its type would be.
rows.add("torch", "randint_bool", lambda call: bool(call.call(torch.randint, 2, (), device="cpu")))
rows.add("torch", "randint_int randint_long", lambda call: call.call(torch.randint, size=(), device="cpu").item())
rows.add("torch", "rand_float", lambda call: call.call(torch.rand, (), device="cpu", dtype=torch.float64).item())
rows.add("torch", "randn_float", lambda call: call.call(torch.randn, (), device="cpu", dtype=torch.float64).item())

# In C# these only convert a tensor, which PyTorch's constructors of these names refuse to do.
rows.add(
    "torch",
    "BoolTensor ByteTensor ShortTensor IntTensor LongTensor FloatTensor DoubleTensor",
    lambda call: call.values[0].to(getattr(torch, call.site.name).dtype),
)


@rows.row("torch", "frombuffer", outcome=ResultKind.SHARES_MEMORY)
def _from_buffer(call: Invocation) -> Any:
    buffer, device = bytearray(_data(call).view(torch.uint8).numpy()), call.take("device")
    # The same bytes, at an aligned address: a misaligned tensor crashes the kernels that compare it.
    offset = call.take("offset") or 0
    padding = -offset % 16
    return call.call(torch.frombuffer, bytearray(padding) + buffer, offset=offset + padding).to(device)


def _data(call: Invocation) -> torch.Tensor:
    """The C# data of a call, as a CPU tensor of its own type."""
    argument = call.arguments.pop(0)
    if isinstance(argument.raw, Numbers):
        return argument.raw.data
    element, value = argument.type.removeprefix("IList<"), argument.value
    element = element if element == argument.type else element.removesuffix(">")
    if argument.name == "real":
        dtype = torch.complex64 if element == "Single" else torch.complex128
        return torch.tensor(complex(value, call.take("imaginary")), dtype=dtype, device="cpu")
    if element == "Scalar":
        return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None, device="cpu")
    if element not in NUMBER_TYPES:
        raise NotComputed(f"its data is a {argument.type}, which is not read")
    if element.startswith("ValueTuple"):
        value = complex(*value) if isinstance(value, tuple) else [complex(*pair) for pair in value]
    return torch.tensor(value, dtype=NUMBER_TYPES[element], device="cpu")


def _from_data(call: Invocation) -> Any:
    if isinstance(call.values[0], torch.Tensor):
        return call.call(torch.as_tensor)
    data, size = _data(call), _take_size(call)
    call.drop("doCopy")
    names = call.take("names")
    if size is not None:
        # TorchSharp takes as many elements as the shape needs.
        data = data.flatten()[: torch.Size(size).numel()].reshape(size)
    device = call.take("device") or call.twin_globals.default_device
    return _named(call.call(torch.asarray, data, copy=True, device=device), names)


rows.add("torch", "tensor", _from_data)
rows.add("torch.Tensor", "op_Implicit", _from_data)
rows.add("torch", "as_tensor from_array", _from_data, outcome=ResultKind.SHARES_MEMORY)
rows.add("TensorExtensionMethods", "ToTensor", _from_data, outcome=ResultKind.SHARES_MEMORY)
