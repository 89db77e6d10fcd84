"""Reads a call that PyTorch hands to a function mode."""

from __future__ import annotations

import abc
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from types import FrameType, FunctionType
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

MOVES = ("to", "cpu", "cuda", "float", "double", "half", "bfloat16", "long", "type", "type_as")
DECISIONS = ("argmax", "argmin", "multinomial", "topk")
LAYERS = re.compile(r"linear|matmul|[ab]?d*mm|einsum|conv.*|.*_norm|.*attention|embedding")
"""The calls that stand for layers in a model that has no parameters."""
_ALIASES = {"truediv": "div", "true_divide": "div", "divide": "div", "multiply": "mul", "subtract": "sub"}
_OPERATORS = ("add", "sub", "mul", "truediv", "div", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_TENSOR_PROPERTIES = {"T", "mT", "H", "mH", "data", "grad", "real", "imag"}
_QUESTIONS = re.compile(
    r"is_.*|size|n?dim(ension)?|numel|nelement|stride|item|tolist|numpy|array|repr|format|hash|len|bool|int|float|index|"
    r"element_size|data_ptr|(untyped_)?storage(_offset)?|requires_grad_|retain_grad|register_hook|deepcopy|reduce_ex|"
    r"setstate|dir|(get_)?device|has_compatible_shallow_copy_type|parse_to|set_grad_enabled|share_memory_|equal|allclose"
)
_PLACEMENT = {"device", "inplace", "out", "generator", "non_blocking", "requires_grad", "_stacklevel", "pin_memory"}
_MOST_NUMBERS = 8


class CallMode(TorchFunctionMode, abc.ABC):
    """Sees each call that the program or a layer makes, and those that attention is made of."""

    @abc.abstractmethod
    def make(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.multi_head_attention_forward:
            with self:
                return _opened(func)(*args, **kwargs or {})
        return self.make(func, args, kwargs or {})


@cache
def _opened(function: FunctionType) -> FunctionType:
    """The same function, which does not hand itself to the mode again."""
    names = function.__globals__ | {"has_torch_function": lambda _: False}
    return FunctionType(function.__code__, names, function.__name__, function.__defaults__)


@dataclass(slots=True)
class TorchCall:
    op: str
    """The function's name, alike for its method and its operator. That of an in-place call ends in an underscore."""
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    @property
    def tensors(self) -> list[torch.Tensor]:
        return list(tensors_in((self.args, self.kwargs)))

    @property
    def written(self) -> list[torch.Tensor]:
        if self.op.endswith("_") or self.kwargs.get("inplace"):
            return list(tensors_in(self.args[0] if self.args else next(iter(self.kwargs.values()), None)))
        return list(tensors_in(self.kwargs.get("out")))

    @property
    def is_only_a_template(self) -> bool:
        """Whether its tensor only lends it a shape, a type and a device."""
        return self.op.endswith("_like") or self.op.startswith("new_")

    @property
    def settings(self) -> tuple[tuple[str, Any], ...]:
        named = [*(("", value) for value in self.args), *self.kwargs.items()]
        return tuple((name, _plain(value)) for name, value in named if name not in _PLACEMENT and _is_plain(value))

    def with_each(self, kind: type, change: Callable[[Any], Any]) -> TorchCall:
        return TorchCall(self.op, self.function, *tree_map_only(kind, change, (self.args, self.kwargs)))


def op_of(function: Any) -> str | None:
    """None for a call that only asks about a tensor."""
    name: str = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        attribute: str = getattr(function.__self__, "__name__", "")
        if attribute not in _TENSOR_PROPERTIES:
            return None
        return attribute if name == "__get__" else f"set_{attribute}_"
    if name in ("float", "int", "bool"):
        return name
    if name.startswith("__"):
        name = name.strip("_")
        if name == "setitem":
            return "setitem_"
        if name[1:] in _OPERATORS and name[0] in "ri":
            return _ALIASES.get(name[1:], name[1:]) + ("_" if name[0] == "i" else "")
    name = name.lstrip("_")
    return None if _QUESTIONS.fullmatch(name) else _ALIASES.get(name, name)


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if not isinstance(item, int | float):
                yield from tensors_in(item)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) <= _MOST_NUMBERS and all(isinstance(item, int | float) for item in value)
    return isinstance(value, int | float | str)


def _plain(value: Any) -> Any:
    """Without a class of the program's, which the other process could not unpickle."""
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return next(kind(value) for kind in (bool, int, float, str) if isinstance(value, kind))


def innermost_module(frame: FrameType | None) -> nn.Module | None:
    """Hooks would miss a `forward` that is called directly."""
    while frame is not None:
        if frame.f_code.co_name == "forward" and isinstance(module := frame.f_locals.get("self"), nn.Module):
            return module
        frame = frame.f_back
    return None
