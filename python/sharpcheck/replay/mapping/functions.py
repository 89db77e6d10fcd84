"""Free functions: `torch`, `nn.functional`, `nn.init`, `nn.utils`, `linalg`, `fft` and `special`."""

from typing import Any

import torch
from torch import nn

from sharpcheck.replay.invocation import Invocation
from sharpcheck.replay.mapping.convention import lookup, namesake_in, positional, same_as
from sharpcheck.replay.mapping.layers import spell_inplace
from sharpcheck.replay.mapping.table import Table

rows = Table()


@rows.row("torch", "*")
def _function(call: Invocation) -> Any:
    """TorchSharp also has as functions what PyTorch has only as in-place methods."""
    name = call.site.name
    if not hasattr(torch, name) and call.arguments and isinstance(call.values[0], torch.Tensor):
        return call.call(lookup(name, call.shift()))
    return call.call(lookup(name, torch))


@rows.row("torch.nn.functional", "*")
def _functional(call: Invocation) -> Any:
    function = lookup(call.site.name.removesuffix("_padding"), nn.functional)
    spell_inplace(call, function)
    return call.call(function)


rows.add("torch.nn.init", "*", namesake_in(nn.init))
rows.add("torch.nn.utils", "*", namesake_in(nn.utils))
rows.add("torch.nn.utils.rnn", "*", namesake_in(nn.utils.rnn))
rows.add("torch.linalg", "*", namesake_in(torch.linalg))
rows.add("torch.fft", "*", namesake_in(torch.fft))
rows.add("torch.special", "*", namesake_in(torch.special, torch))

rows.add("torch", "einsum", lambda call: torch.einsum(call["equation"], *call["tensors"]))
rows.add("torch", "where", positional(torch.where))
rows.add("torch.fft", "fft_", same_as(torch.fft.fft))
rows.add("torch.nn.init", "glorot_uniform_", same_as(nn.init.xavier_uniform_))
rows.add("torch.nn.init", "glorot_normal_", same_as(nn.init.xavier_normal_))
rows.add("torch.nn.init", "CalculateFanInAndFanOut", positional(nn.init._calculate_fan_in_and_fan_out))
rows.add("torch.nn.functional", "multi_label_margin_loss", same_as(nn.functional.multilabel_margin_loss))
rows.add(
    "torch.nn.functional",
    "scaled_dot_product_attention",
    same_as(nn.functional.scaled_dot_product_attention, p="dropout_p"),
)
