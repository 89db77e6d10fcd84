"""C#'s operators and conversions on tensors."""

import operator
from collections.abc import Callable
from typing import Any

import torch

from sharpcheck.engine.mapping.convention import positional
from sharpcheck.engine.mapping.table import Table, always
from sharpcheck.engine.twins.spelling import NUMBER_TYPES

rows = Table()

_OPERATORS: dict[str, Callable[..., Any]] = {
    "op_Addition": operator.add,
    "op_Subtraction": operator.sub,
    "op_Multiply": operator.mul,
    "op_Division": operator.truediv,
    "op_Modulus": operator.mod,
    "op_UnaryNegation": operator.neg,
    "op_BitwiseAnd": operator.and_,
    "op_BitwiseOr": operator.or_,
    "op_ExclusiveOr": operator.xor,
    "op_OnesComplement": operator.invert,
    "op_Equality": operator.eq,
    "op_Inequality": operator.ne,
    "op_LessThan": operator.lt,
    "op_LessThanOrEqual": operator.le,
    "op_GreaterThan": operator.gt,
    "op_GreaterThanOrEqual": operator.ge,
}
for _name, _operator in _OPERATORS.items():
    rows.add("torch.Tensor", _name, positional(_operator))

# Reading a tensor as a C# number converts it to that number's type.
_CONVERSIONS = {name: dtype for name, dtype in NUMBER_TYPES.items() if not dtype.is_complex}
_CONVERSIONS |= {"ComplexFloat64": torch.complex128, "Complex64": torch.complex128}
rows.add(
    "TensorExtensionMethods",
    " ".join(f"To{name}" for name in _CONVERSIONS),
    lambda call: call.apply(_as_number, call.values[0], _CONVERSIONS[call.site.name.removeprefix("To")]),
)
rows.add(
    "torch.Tensor", "op_Explicit", lambda call: call.apply(_as_number, call.values[0], _CONVERSIONS[call.site.returns])
)
rows.add("torch.Tensor", "item ToScalar", positional(torch.Tensor.item))
rows.add(
    "torch.Tensor",
    " ".join(f"ReadCpu{name}" for name in (*_CONVERSIONS, "Bool", "Float16", "Value")),
    lambda call: call.receiver.flatten()[call.values[0]].item(),
)
rows.add("TensorExtensionMethods", "ToComplexFloat32 ToComplex32", lambda call: _as_pair(call.values[0]))


def _as_number(tensor: torch.Tensor, dtype: torch.dtype) -> complex:
    return tensor.to(dtype).item()


def _as_pair(tensor: torch.Tensor) -> list[float]:
    """.NET has no complex type of single precision."""
    number = complex(tensor.to(torch.complex64).item())
    return [number.real, number.imag]


rows.add("torch.Tensor", "op_MinusMinusGreater", lambda call: call["m"](call["t"]), calls_back=always)
