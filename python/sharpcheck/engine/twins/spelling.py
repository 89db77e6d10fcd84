"""How TorchSharp's names and enums are spelled in PyTorch."""

import re
from typing import Any

import torch

from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.model.events import Choice

_DTYPES = {
    "Byte": "uint8",
    "ComplexFloat32": "complex64",
    "ComplexFloat64": "complex128",
}

# A C# number carries its type, so `tensor(1.5)` is float64. That is the language's doing.
NUMBER_TYPES = {
    "Boolean": torch.bool,
    "Byte": torch.uint8,
    "SByte": torch.int8,
    "Int16": torch.int16,
    "Int32": torch.int32,
    "Int64": torch.int64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Single": torch.float32,
    "Double": torch.float64,
    "ValueTuple<Single,Single>": torch.complex64,
    "ValueTuple<Double,Double>": torch.complex128,
    "Complex": torch.complex128,
}

# Members that are not simply their name in lower case.
_CHOICES: dict[tuple[str, str], Any] = {
    ("RoundingMode", "None"): None,
    ("InterpolationMode", "NearestExact"): "nearest-exact",
    ("NonlinearityType", "LeakyReLU"): "leaky_relu",
    ("NonlinearityType", "ConvTranspose1D"): "conv_transpose1d",
    ("NonlinearityType", "ConvTranspose2D"): "conv_transpose2d",
    ("NonlinearityType", "ConvTranspose3D"): "conv_transpose3d",
    ("FanInOut", "FanIn"): "fan_in",
    ("FanInOut", "FanOut"): "fan_out",
    ("Mode", "ExpRange"): "exp_range",
}

# Other names that PyTorch may have for a parameter, tried after the parameter's own.
_SYNONYMS: dict[str, tuple[str, ...]] = {
    "axis": ("dim",),
    "columns": ("m",),
    "dimension": ("dim",),
    "dimensions": ("dim",),
    "dims": ("dim",),
    "distance": ("distance_function",),
    "grad_tensors": ("gradient",),
    "has_bias": ("bias",),
    "high": ("b",),
    "is_casual": ("is_causal",),
    "keep_dim": ("keepdim",),
    "lambda": ("lambd",),
    "learning_rate": ("lr",),
    "low": ("a",),
    "nan_equal": ("equal_nan",),
    "non_linearity": ("nonlinearity",),
    "out_tensor": ("out",),
    "padding_index": ("padding_idx",),
    "paddings": ("padding",),
    "pos_weights": ("pos_weight",),
    "strides": ("stride",),
    "tolerange_grad": ("tolerance_grad",),
    "type": ("dtype",),
    "variance": ("var",),
}

# C# says "not given" with -1 for these, where PyTorch has None.
ABSENT_IF_MINUS_ONE = frozenset(
    ("n", "N", "hop_length", "win_length", "length", "total_steps", "epochs", "steps_per_epoch", "step_size_down")
)


def choice(member: Choice) -> Any:
    if (member.type, member.name) in _CHOICES:
        return _CHOICES[member.type, member.name]
    if member.type in ("ScalarType", "layout", "memory_format"):
        found = getattr(torch, _DTYPES.get(member.name, member.name.lower()), None)
        if not isinstance(found, torch.dtype | torch.layout | torch.memory_format):
            raise Unmapped(f"PyTorch has no {member.type} {member.name}")
        return found
    return member.name.lower()


def parameter_names(name: str) -> tuple[str, ...]:
    """The names that a C# parameter may have in PyTorch, the likeliest first."""
    snake = re.sub(r"(?<=[a-z])[A-Z]", lambda capital: "_" + capital[0].lower(), name)
    return (snake, *_SYNONYMS.get(snake, ()))
