"""Free functions: `torch`, `nn.init`, `nn.utils`, `linalg`, `fft` and `special`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from sharpcheck.engine.mapping.convention import lookup, namesake_in, positional, resolved_by, same_as, spread
from sharpcheck.engine.mapping.table import Table
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.model.events import Site

rows = Table()
_BOTH = "torch torch.Tensor"


def _function_or_method(site: Site, _: type) -> Any:
    """TorchSharp also has as functions what PyTorch has only as in-place methods."""
    takes_tensor = site.parameters and site.parameters[0].type == "Tensor"
    return lookup(site.name, torch, *([torch.Tensor] if takes_tensor else []))


@rows.row("torch", "*")
@resolved_by(_function_or_method)
def _function(call: Invocation, function: Callable[..., Any]) -> Any:
    return call.call(function) if hasattr(torch, call.site.name) else call.call(function, call.shift())


def _operands(call: Invocation) -> list[Any]:
    """The tensor that a method is called on, or that the function of the same name takes first."""
    return [call.receiver if call.site.has_receiver else call.shift()]


rows.add("torch.nn.init", "*", namesake_in(nn.init))
rows.add("torch.nn.utils", "*", namesake_in(nn.utils))
rows.add("torch.nn.utils.rnn", "*", namesake_in(nn.utils.rnn))
rows.add("torch.linalg", "*", namesake_in(torch.linalg))
rows.add("torch.fft", "*", namesake_in(torch.fft))
rows.add("torch.special", "*", namesake_in(torch.special, torch))

rows.add("torch", "einsum", lambda call: torch.einsum(call["equation"], *call["tensors"]))
rows.add("torch", "where", positional(torch.where))
rows.add("torch", "_standard_gamma", same_as(torch._standard_gamma))
rows.add("torch", "_sample_dirichlet", same_as(torch._sample_dirichlet))
rows.add("torch", "_assert", positional(torch._assert))
rows.add("torch", "polygamma", same_as(torch.polygamma, p="n"))
rows.add("torch.fft", "fft_", same_as(torch.fft.fft))
rows.add("torch.nn.init", "glorot_uniform_", same_as(nn.init.xavier_uniform_))
rows.add("torch.nn.init", "glorot_normal_", same_as(nn.init.xavier_normal_))
rows.add("torch.nn.init", "CalculateFanInAndFanOut", positional(nn.init._calculate_fan_in_and_fan_out))

# In C# it returns a tensor, so a program can only mean the elementwise test by it. PyTorch's `equal` is `Equals`.
rows.add(_BOTH, "equal", positional(torch.eq))

for _name in ("broadcast_tensors", "broadcast_shapes", "cartesian_prod", "chain_matmul"):
    rows.add("torch", _name, spread(getattr(torch, _name)))
rows.add(_BOTH, "block_diag", spread(torch.block_diag))
rows.add("torch", "atleast_1d atleast_2d atleast_3d", lambda call: getattr(torch, call.site.name)(call.values[0]))


@rows.row(_BOTH, "arctan arctan_")
def _arctan(call: Invocation) -> Any:
    name = call.site.name.replace("arctan", "arctan2") if "other" in call else call.site.name
    return getattr(torch.Tensor, name)(*_operands(call), *call.values)


@rows.row(_BOTH, "tensordot")
def _tensordot(call: Invocation) -> Any:
    call.gather("dims", "dims1", "dims2")
    if call.find("dims").type.endswith("[]"):
        call.convert("dims", lambda pairs: [[pair[side] for pair in pairs] for side in (0, 1)])
    return call.call(torch.tensordot, *_operands(call))


@rows.row(_BOTH, "take_along_dim")
def _take_along_dim(call: Invocation) -> Any:
    call.convert("indices", lambda indices: torch.tensor(indices) if isinstance(indices, list) else indices)
    return call.call(torch.take_along_dim, *_operands(call))


@rows.row(_BOTH, "stft")
def _stft(call: Invocation) -> Any:
    call.convert("pad_mode", lambda mode: "constant" if mode == "zeros" else mode)
    return call.call(torch.stft, *_operands(call))


@rows.row(_BOTH, "pinverse")
def _pinverse(call: Invocation) -> Any:
    return call.call(torch.linalg.pinv if "hermitian" in call else torch.pinverse, *_operands(call))


@rows.row(_BOTH, "rand_out randn_out randint_out randperm_out arange_out")
def _into(call: Invocation) -> Any:
    (out,) = _operands(call)
    return getattr(torch, call.site.name.removesuffix("_out"))(*call.values, out=out)


def _of_dtype(call: Invocation) -> Any:
    given = call.values[0]
    dtype = given.dtype if isinstance(given, torch.Tensor) else given
    if call.site.name == "is_quantized":
        return dtype in (torch.qint8, torch.quint8, torch.qint32)
    if call.site.name == "is_integral":
        return not (dtype.is_floating_point or dtype.is_complex)
    return getattr(dtype, call.site.name)


rows.add("torch", "is_integral is_floating_point is_complex is_quantized", _of_dtype)
rows.add("torch", "max_int_value", lambda call: torch.iinfo(call.values[0]).max)
rows.add("TensorExtensionMethods", "ElementSize", lambda call: call.values[0].itemsize)
rows.add("TensorExtensionMethods", "TotalSize", lambda call: torch.Size(call.values[0]).numel())
