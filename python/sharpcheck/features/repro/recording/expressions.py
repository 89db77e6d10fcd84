"""Says the objects of a twin's call in Python source."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from functools import cache, partial
from types import FunctionType
from typing import Any

import torch
from torch import nn

from sharpcheck.features.repro.recording.bindings import Unwritable
from sharpcheck.features.repro.script import Closure, File, LookupTable, Phrase, Value, Variable

# Where several have a function, the first is the usual place.
_NAMESPACES = {
    "torch": torch,
    "F": nn.functional,
    "nn": nn,
    "nn.init": nn.init,
    "nn.utils": nn.utils,
    "nn.utils.rnn": nn.utils.rnn,
    "torch.optim": torch.optim,
    "torch.optim.lr_scheduler": torch.optim.lr_scheduler,
    "torch.linalg": torch.linalg,
    "torch.fft": torch.fft,
    "torch.special": torch.special,
    "torch.autograd": torch.autograd,
    "torch.cuda": torch.cuda,
    "torch.distributions": torch.distributions,
    "torch.distributions.constraints": torch.distributions.constraints,
}


class PythonExpressionWriter:
    def __init__(self, owner: str) -> None:
        """`owner` is the C# class of the call, which tells `torch.conv2d` from `F.conv2d`."""
        self._owner = owner.replace("torch.nn.functional", "F").replace("torch.nn", "nn")
        self._values: list[Value] = []
        self._known: dict[int, Value] = {}
        self._numbers: set[int] = set()
        self._sequences: list[tuple[list[int], Variable]] = []

    def learn(self, twin: Any, value: Value) -> None:
        """That this twin is what the script calls `value`."""
        if isinstance(value, Variable | Closure | LookupTable | File):
            self._known[id(twin)] = value
            if isinstance(twin, list) and isinstance(value, Variable):
                self._sequences.append((_identities(twin), value))
        elif isinstance(value, dict) and isinstance(twin, dict):
            self.learn(list(twin.values()), list(value.values()))
        elif isinstance(value, list | tuple) and isinstance(twin, list | tuple):
            for pair in zip(twin, value, strict=False):
                self.learn(*pair)

    def learn_number(self, twin: torch.Tensor) -> None:
        """That PyTorch is given this twin's number, which C# has made a tensor of."""
        self._numbers.add(id(twin))

    def phrase(self, text: str) -> Phrase:
        return Phrase(text, tuple(self._values))

    def hole(self, value: Value) -> str:
        self._values.append(value)
        return f"«{len(self._values) - 1}»"

    def __call__(self, twin: Any) -> str:
        """Raises Unwritable."""
        if id(twin) in self._numbers:
            return self(twin.item())
        if id(twin) in self._known and twin is not None:
            return self.hole(self._known[id(twin)])
        match twin:
            case float():
                return number(twin)
            case None | bool() | int() | complex() | str():
                return ascii(twin)
            case torch.device():
                return ascii(str(twin))
            case torch.dtype() | torch.layout() | torch.memory_format():
                return str(twin)
            case list():
                known = next((value for items, value in self._sequences if items == _identities(twin)), None)
                return self.hole(known) if known else f"[{self.listed(twin)}]"
            case tuple():
                return f"({self.listed(twin)}{',' if len(twin) == 1 else ''})"
            case Mapping():
                return "{" + ", ".join(f"{self(key)}: {self(item)}" for key, item in twin.items()) + "}"
            case torch.Tensor() if twin.dim() == 0:
                dtype = "" if twin.dtype is torch.float32 else f", dtype={twin.dtype}"
                return f"torch.tensor({self(twin.item())}{dtype})"
            case Enum() if name := _in_torchvision(type(twin)):
                return f"{name}.{twin.name}"
            case FunctionType() if name := _in_torchvision(twin):
                return name
        if twin is Ellipsis:
            return "..."
        raise Unwritable(f"PyTorch is given a {type(twin).__name__} for it, which has no plain spelling")

    def listed(self, ordered: Iterable[Any], named: Mapping[str, Any] | None = None) -> str:
        return ", ".join([*map(self, ordered), *(f"{name}={self(each)}" for name, each in (named or {}).items())])

    def call(self, function: Callable[..., Any], ordered: Sequence[Any], named: Mapping[str, Any]) -> str:
        """As people write it: what is required goes by position, and the rest by name."""
        ordered, named = list(ordered), dict(named)
        name, receiver = getattr(function, "__name__", ""), getattr(function, "__self__", None)
        if id(receiver) in self._known:
            callee = f"{self(receiver)}.{name}"
        elif isinstance(receiver, type):
            callee = f"{self._name_of(receiver)}.{name}"
        elif getattr(torch.Tensor, name, None) is function:
            callee = f"{self(receiver := ordered.pop(0))}.{name}"
        else:
            callee = self._name_of(function)
        is_method = isinstance(receiver, torch.Tensor)
        # Where an operator has `self`, PyTorch takes several names, and TorchSharp's may be an odd one.
        if not (ordered or is_method) and (first := next(iter(named), "")) in ("x", "a", "data"):
            ordered.append(named.pop(first))
        slots = _required(function, is_method, len(ordered), named)
        while len(ordered) < len(slots) and slots[len(ordered)] in named:
            ordered.append(named.pop(slots[len(ordered)]))
        if name == "to":
            ordered += [named.pop(key) for key in ("device", "dtype", "other") if key in named]
        if name in _TAKE_SIZES_LOOSE and len(ordered) == 1 and isinstance(ordered[0], list) and ordered[0]:
            ordered = ordered[0]
        return f"{callee}({self.listed(ordered, named)})"

    def _name_of(self, function: object) -> str:
        if isinstance(function, torch._ops.OpOverloadPacket):
            return f"torch.ops.{function}"
        if name := "partial" if function is partial else _in_torchvision(function):
            return name
        names = _public_names().get(id(function))
        if names is None:
            raise Unwritable("its counterpart in PyTorch has no public name")
        own = getattr(function, "__name__", "")
        return min(names, key=lambda name: (name.rpartition(".")[0] != self._owner, not name.endswith(f".{own}")))


_TAKE_SIZES_LOOSE = ("zeros", "ones", "empty", "rand", "randn", "view", "reshape", "permute", "expand", "repeat")


def number(value: float) -> str:
    """A C# float reaches the twin with a double's digits, which nobody wrote."""
    if not math.isfinite(value):
        return f"float('{value}')"
    short = float(f"{value:.7g}")
    return repr(short if torch.tensor(short, dtype=torch.float32, device="cpu").item() == value else value)


def _in_torchvision(member: Any) -> str | None:
    """Its public name, if it is torchvision's."""
    package, *inner = (getattr(member, "__module__", None) or "").split(".")
    is_functional = inner[1:] == ["functional"] and not isinstance(member, type)
    return ".".join([package, *inner[: 1 + is_functional], member.__name__]) if package == "torchvision" else None


def _identities(items: list[Any]) -> list[int]:
    return [id(item[1] if isinstance(item, tuple) and len(item) == 2 else item) for item in items]


@cache
def _public_names() -> dict[int, list[str]]:
    names: dict[int, list[str]] = {}
    for prefix, namespace in _NAMESPACES.items():
        for name, found in vars(namespace).items():
            if callable(found) and not name.startswith("__"):
                names.setdefault(id(found), []).append(f"{prefix}.{name}")
    return names


def _required(function: Callable[..., Any], is_method: bool, given: int, named: Mapping[str, Any]) -> list[str]:
    """The names of its required positional parameters, as far as all the overloads that could be meant agree."""
    name = getattr(function, "__name__", "")
    if isinstance(function, type) and issubclass(function, nn.RNNBase):
        return ["input_size", "hidden_size"]
    if not inspect.isbuiltin(function) and not inspect.ismethoddescriptor(function):
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            return []
        plain = [each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD and each.default is each.empty]
        return [each.name for each in plain if each.name != "self"]
    overloads = []
    for schema in torch._C._jit_get_schemas_for_operator(f"aten::{name}"):
        parameters_of = [("input" if each.name == "self" else each.name, each) for each in schema.arguments]
        parameters_of = parameters_of[1:] if is_method else parameters_of
        required = [key for key, each in parameters_of if not each.kwarg_only and not each.has_default_value()]
        if set(required[given:]) <= set(named) <= {"requires_grad", *(key for key, _ in parameters_of[given:])}:
            overloads.append(required)
    return min(overloads, key=len, default=[])
