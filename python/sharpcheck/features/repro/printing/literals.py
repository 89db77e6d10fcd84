"""C#'s spelling of plain values and of types."""

import json
import math
import re
from ctypes import c_float
from typing import Any

from sharpcheck.features.repro.script import Array, Device, File, LookupTable, Value
from sharpcheck.model.events import Choice

_KEYWORDS = {
    "Boolean": "bool",
    "Byte": "byte",
    "SByte": "sbyte",
    "Int16": "short",
    "Int32": "int",
    "Int64": "long",
    "UInt64": "ulong",
    "Single": "float",
    "Double": "double",
    "String": "string",
    "Module": "nn.Module",
    "IModule": "nn.IModule",
    "Complex": "System.Numerics.Complex",
    "ILearningRateController": "optim.ILearningRateController",
    "LRScheduler": "optim.lr_scheduler.LRScheduler",
}
# The enums that the usings do not reach.
_ENCLOSING = {
    "AnnealStrategy": "optim.lr_scheduler.impl.OneCycleLR.",
    "Mode": "optim.lr_scheduler.impl.CyclicLR.",
    "ScaleMode": "optim.lr_scheduler.impl.CyclicLR.",
    "FanInOut": "nn.init.",
    "NonlinearityType": "nn.init.",
    "Activations": "nn.",
    "NonLinearities": "nn.",
    "Reduction": "nn.",
    "Approximate": "GELU.",
    "QRMode": "linalg.",
}
_DTYPES = {"Byte": "uint8", "Bool": "@bool", "ComplexFloat32": "complex64", "ComplexFloat64": "complex128"}


def type_name(short: str) -> str:
    """Of a type as a call site has it, such as `ValueTuple<String,Linear>[]`."""
    name = re.sub(r"\w+", lambda word: _KEYWORDS.get(word[0], word[0]), short).replace(",", ", ")
    return re.sub(r"ValueTuple<((?:[^<>]|<[^<>]*>)*)>", r"(\1)", name)


def element_of(short: str) -> str:
    return short.removesuffix("[]") if short.endswith("[]") else short.partition("<")[2].removesuffix(">")


def parts_of(short: str, count: int) -> list[str]:
    """Of a tuple type."""
    parts = re.findall(r"\w+(?:<[^<>]*>)?(?:\[\])?", short.partition("<")[2])
    return parts if len(parts) == count else [""] * count


def literal(value: Value, kind: str) -> str:
    """It has exactly the parameter's type, so that the call binds as it did. Roslyn later drops what is needless."""
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case int():
            return {"Int64": f"{value}L", "Byte": f"(byte){value}", "Int16": f"(short){value}"}.get(kind, str(value))
        case float():
            return _real(value, kind)
        case complex():
            return f"new System.Numerics.Complex({_real(value.real, '')}, {_real(value.imag, '')})"
        case str():
            return json.dumps(value)
        case Choice(type="ScalarType"):
            return f"torch.{_DTYPES.get(value.name, value.name.lower())}"
        case Choice():
            return f"{_ENCLOSING.get(value.type, '')}{value.type}.{value.name}"
        case Device():
            return {"cpu": "torch.CPU", "cuda": "torch.CUDA"}.get(value.name, f'torch.device("{value.name}")')
        case File():
            return f'"{value.stem}.dat"'
        case LookupTable():
            return f"epoch => {_looked_up(value)}"
    assert isinstance(value, Array), value
    rank = 0
    inner: Any = value.items
    while isinstance(inner, list):
        rank, inner = rank + 1, inner[0] if inner else None
    return f"new {type_name(value.element)}[{',' * (rank - 1)}] {_elements(value.items, value.element)}"


def index(value: Value) -> str:
    """A TensorIndex."""
    if not isinstance(value, slice):
        plain = {None: "TensorIndex.None", Ellipsis: "TensorIndex.Ellipsis"}
        return f"TensorIndex.Bool({literal(value, '')})" if isinstance(value, bool) else plain.get(value, str(value))
    if value.step not in (None, 1):
        return f"TensorIndex.Slice({', '.join(literal(each, '') for each in (value.start, value.stop, value.step))})"
    return "..".join("" if end is None else f"^{-end}" if end < 0 else str(end) for end in (value.start, value.stop))


def _elements(items: Any, kind: str) -> str:
    if isinstance(items, list):
        return "{ " + ", ".join(_elements(item, kind) for item in items) + " }" if items else "{ }"
    if isinstance(items, complex) and kind != "Complex":
        return f"({_real(items.real, 'Single')}, {_real(items.imag, 'Single')})"
    if isinstance(items, float):
        return re.sub(r"\.0f?$", "", _real(items, kind)) if items or math.copysign(1, items) > 0 else _real(items, kind)
    return literal(items, "")


def _real(value: float, kind: str) -> str:
    if kind in ("Half", "BFloat16"):
        return f"({kind})({_real(value, 'Single')})"
    if not math.isfinite(value):
        name = "NaN" if math.isnan(value) else "PositiveInfinity" if value > 0 else "NegativeInfinity"
        return f"{'float' if kind == 'Single' else 'double'}.{name}"
    shortened = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    single = next((each for each in shortened if c_float(each).value == value), None)
    # A float that was passed as a Scalar or a double has been widened.
    if kind == "Single" or (single is not None and len(repr(single)) + 4 < len(repr(value))):
        return f"{value if single is None else single!r}f"
    return repr(value)


def _looked_up(table: LookupTable) -> str:
    results = [literal(each, "Double") for each in table.results.values()]
    if len(set(results)) <= 1:
        return results[0] if results else "1.0"
    if list(table.results) == list(range(len(results))):
        return f"new[] {{ {', '.join(results)} }}[epoch]"
    arms = (f"{key} => {result}" for key, result in zip(table.results, results, strict=True))
    return f"epoch switch {{ {', '.join(arms)}, _ => double.NaN }}"
