"""Making TorchSharp's own layers and losses."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import nn

from sharpcheck.replay.errors import Unmapped
from sharpcheck.replay.invocation import Invocation
from sharpcheck.replay.mapping.convention import lookup, same_as
from sharpcheck.replay.mapping.table import Table

rows = Table()


def spell_inplace(call: Invocation, function: Callable[..., Any]) -> None:
    """TorchSharp lets more activations work in place than PyTorch does."""
    if "inplace" in call and not call["inplace"]:
        call.drop("inplace")
    elif "inplace" in call and (inspect.isbuiltin(function) or "inplace" not in inspect.signature(function).parameters):
        raise Unmapped("PyTorch's counterpart does not work in place")


@rows.row("torch.nn", "*")
def _layer(call: Invocation) -> Any:
    layer = lookup(call.site.name, nn)
    spell_inplace(call, layer)
    return call.call(layer)


@rows.row("torch.nn", "Linear")
def _linear(call: Invocation) -> Any:
    if "weight" not in call:
        return call.call(nn.Linear)
    outputs, inputs = call["weight"].shape
    layer = nn.Linear(inputs, outputs, bias=False, device="meta")
    layer.weight, layer.bias = call["weight"], call["bias"]
    return layer


@rows.row("torch.nn", "Embedding_from_pretrained EmbeddingBag_from_pretrained")
def _pretrained(call: Invocation) -> Any:
    placement = {name: call.take(name) for name in ("device", "dtype")}
    layer = call.call(lookup(call.site.name.partition("_")[0], nn).from_pretrained)
    return layer.to(**placement)


# These only pass their arguments on, so PyTorch's names for them cannot be tried one at a time.
for _name in ("RNN", "GRU", "LSTM"):
    rows.add("torch.nn", _name, same_as(getattr(nn, _name), nonLinearity="nonlinearity"))
