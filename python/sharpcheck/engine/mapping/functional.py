"""`nn.functional`."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from sharpcheck.engine.mapping.convention import lookup, positional, resolved_by, same_as
from sharpcheck.engine.mapping.table import Table
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.invocation import Invocation

rows = Table()
_FUNCTIONAL = "torch.nn.functional"

# These have no `inplace` argument in PyTorch, but a function of their own.
IN_PLACE: dict[str, Callable[..., Any]] = {
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "gelu": torch._C._nn.gelu_,  # type: ignore[attr-defined]
}


def spell_inplace(call: Invocation, function: Callable[..., Any]) -> None:
    """TorchSharp lets more activations work in place than PyTorch does."""
    if "inplace" in call and not call["inplace"]:
        call.drop("inplace")
    elif "inplace" in call and (inspect.isbuiltin(function) or "inplace" not in inspect.signature(function).parameters):
        raise Unmapped("PyTorch's counterpart does not work in place")


@rows.row(_FUNCTIONAL, "*")
@resolved_by(lambda site, _: lookup(site.name.lower().removesuffix("_padding"), functional))
def _functional(call: Invocation, function: Callable[..., Any]) -> Any:
    if call.site.name in IN_PLACE and call.take("inplace"):
        return call.call(IN_PLACE[call.site.name])
    spell_inplace(call, function)
    return call.call(function)


rows.add(_FUNCTIONAL, "multi_label_margin_loss", same_as(functional.multilabel_margin_loss))
rows.add(_FUNCTIONAL, "scaled_dot_product_attention", same_as(functional.scaled_dot_product_attention, p="dropout_p"))
rows.add(_FUNCTIONAL, "softmax2d", positional(nn.Softmax2d()))


@rows.row(_FUNCTIONAL, "pad")
def _pad(call: Invocation) -> Any:
    call.convert("mode", lambda mode: "constant" if mode == "zeros" else mode)
    return call.call(functional.pad)


@rows.row(_FUNCTIONAL, "upsample_nearest1d upsample_nearest2d upsample_nearest3d")
def _nearest(call: Invocation) -> Any:
    call.rename(outputSize="size", outputSizes="size", scaleFactor="scale_factor", scaleFactors="scale_factor")
    return call.call(functional.interpolate, mode="nearest")


@rows.row(_FUNCTIONAL, "upsample_bilinear upsample_nearest")
def _upsample(call: Invocation) -> Any:
    """PyTorch's functions of these names are `interpolate` with `align_corners` fixed."""
    if "align_corners" in call:
        return call.call(functional.interpolate, mode=call.site.name.removeprefix("upsample_"))
    return call.call(getattr(functional, call.site.name))


@rows.row(_FUNCTIONAL, "fractional_max_pool2d fractional_max_pool2d_with_indices")
def _fractional(call: Invocation) -> Any:
    """This one alone takes no single ratio for all dimensions."""
    call.convert("output_ratio", lambda ratio: (ratio, ratio) if isinstance(ratio, float) else ratio)
    return call.call(getattr(functional, call.site.name))
