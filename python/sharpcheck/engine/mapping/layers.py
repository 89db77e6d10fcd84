"""Making TorchSharp's own layers and losses, and their properties."""

import re
from typing import Any

import torch
from torch import nn

from sharpcheck.engine.mapping import distributions
from sharpcheck.engine.mapping.convention import attribute_name, lookup, made_by, member, resolved_by, same_as
from sharpcheck.engine.mapping.functional import IN_PLACE, spell_inplace
from sharpcheck.engine.mapping.table import Table
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.model.events import Site

rows = Table()


class _InPlace(nn.Module):
    """An activation that PyTorch has in place only as a function."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__()
        self._function, self._options, self.inplace = IN_PLACE[name], options, True

    def forward(self, tensor: torch.Tensor) -> Any:
        return self._function(tensor, **self._options)


def _as_tuple(value: Any) -> Any:
    """PyTorch's layers tell a size for each dimension from one for all by its being a tuple."""
    return tuple(value) if isinstance(value, list) else value


@rows.row("torch.nn", "*")
@resolved_by(lambda site, _: lookup(site.name, nn))
def _layer(call: Invocation, layer: type) -> Any:
    if call.site.name.lower() in IN_PLACE and call.take("inplace"):
        return call.call(_InPlace, call.site.name.lower())
    spell_inplace(call, layer)
    for argument in call.arguments:
        call.convert(argument.name, _as_tuple)
    if "Transpose" not in call.site.name:
        call.rename(paddingMode="padding_mode")
        call.convert("padding_mode", lambda mode: "zeros" if mode == "constant" else mode)
    return call.call(layer)


@rows.row("Modules.*", ".ctor")
@resolved_by(lambda site, _: lookup(made_by(site), nn) if site.type.endswith("Loss") else distributions.class_of(site))
def _construct(call: Invocation, kind: type) -> Any:
    """Losses and distributions share a namespace, and can also be made with `new`."""
    return call.call(kind) if issubclass(kind, nn.Module) else distributions.make(call, kind)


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

rows.add(
    "Modules.RNN",
    "get_weight_ih get_weight_hh get_bias_ih get_bias_hh",
    lambda call: getattr(call.receiver, f"{call.site.name[4:]}_l{call['idx']}", None),
)


@rows.row("Module", "forward_with_indices")
def _with_indices(call: Invocation) -> Any:
    layer = call.receiver
    before, layer.return_indices = layer.return_indices, True
    try:
        return layer.forward(*call.values)
    finally:
        layer.return_indices = before


@rows.row("Module", "*")
@resolved_by(attribute_name)
def _property(call: Invocation, name: str) -> Any:
    if call.site.name.startswith("set_"):
        call.convert("value", _as_tuple)
    found = member.apply(call, name)
    return _in_csharp_form(found, call.site, call.receiver) if call.site.name.startswith("get_") else found


def _in_csharp_form(value: Any, site: Site, layer: nn.Module) -> Any:
    """PyTorch keeps a size as it was given, and a C# property has one type."""
    if value is None and site.returns.startswith("ReadOnlySpan"):
        return []
    if isinstance(value, int | float) and site.returns.endswith(("[]", ">")):
        rank = int(found[1]) if (found := re.search(r"(\d)d$", type(layer).__name__)) else 2
        return [value] * rank
    if isinstance(value, tuple) and len(value) == 1 and site.returns == "Int64":
        return value[0]
    if isinstance(value, float) and site.returns == "Single":
        return torch.tensor(value, dtype=torch.float32, device="cpu").item()
    return value
