"""What PyTorch makes of the calls that have no twins: a device, an index, a number, or the elements of a tensor."""

from collections.abc import Callable
from typing import Any

import torch

from sharpcheck.engine.twins import spelling
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.model import events


def expected_of(event: events.Plumbing) -> Any:
    """Raises Unmapped where PyTorch has no answer, or would refuse the arguments."""
    site = event.site
    owner = site.returns if site.returns in _OWNERS else site.type.rpartition(".")[2]
    try:
        return _OWNERS[owner](site.name, *event.arguments)
    except (TypeError, ValueError, LookupError, RuntimeError, AttributeError, OverflowError) as refusal:
        raise Unmapped(str(refusal)) from refusal


def _device(name: str, given: Any = "cuda", index: int = -1) -> torch.device | str:
    if name == "ToString":
        # There is one CPU, whatever its index.
        return "cpu" if given.type == "cpu" else str(given)
    if isinstance(given, int):
        return _device(name, "cuda", given)
    kind = spelling.choice(given) if isinstance(given, events.Choice) else given.lower()
    return torch.device(kind if index < 0 else f"{kind}:{index}")


def _index(name: str, *given: Any) -> Any:
    if not given:
        return {"Colon": slice(None), "Ellipsis": Ellipsis, "None": None, "Null": None}[name]
    if len(given) > 1:
        return slice(*given)
    return slice(*given[0]) if isinstance(given[0], tuple) else given[0]


def _number(_: str, given: Any) -> Any:
    return complex(*given) if isinstance(given, tuple) else given


def _elements(name: str, view: events.TensorView, *given: Any) -> Any:
    tensor = view.data.int_repr() if view.data.is_quantized else view.data
    match name, given:
        case "get_Count", ():
            return tensor.numel()
        case "MoveNext", [position]:
            return tensor.reshape(-1)[position] if position < tensor.numel() else None
        case "get_Item", [events.Numbers(indices)] if indices.min() >= 0 and len(indices) in (1, tensor.dim()):
            return tensor.reshape(-1)[indices[0]] if len(indices) == 1 else tensor[tuple(indices)]
        case "ToArray", ():
            return tensor.reshape(-1)
        case "ToNDArray", ():
            return torch.atleast_1d(tensor)
        case "CopyTo", [events.Numbers(array), into, start] if into >= 0 and 0 <= start < tensor.numel():
            copied, filled = tensor.reshape(-1)[start:][: max(len(array) - into, 0)], array.clone()
            filled[into : into + len(copied)] = copied
            return filled
    raise Unmapped("C# does not take such indices")


_OWNERS: dict[str, Callable[..., Any]] = {
    "Device": _device,
    "TensorIndex": _index,
    "Scalar": _number,
    "TensorAccessor": _elements,
}
