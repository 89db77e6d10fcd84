"""Compares a new layer's settings, such as its stride, with its twin's. A difference is only a suspicion."""

import re
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from sharpcheck.engine.checks import suspicions, values
from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.twins import spelling
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.model import events
from sharpcheck.model.findings import Code

# TorchSharp keeps some of them in float32.
_ROUNDING = 1e-6


def note(comparison: Comparison, settings: dict[str, events.Value], call: Invocation, twin: torch.nn.Module) -> None:
    given_null = {argument.name for argument in call.given if argument.value is None}
    for name, value in settings.items():
        if value is None and name in given_null:
            continue
        csharp, pytorch = _items(value), _of_twin(twin, name)
        if not pytorch or f"default {name}" in notes_of(twin).standing:
            continue
        if _differ(csharp, pytorch, twin) if csharp else value is None and _must_be_set(twin, name, pytorch):
            draft = Draft(Code.LAYER_SETTING, name, _show(csharp), _show(pytorch), twin=twin)
            suspicions.suspect(comparison, draft, partial(_is_still, twin, name, pytorch))


def _is_still(twin: torch.nn.Module, name: str, then: list[Any]) -> bool:
    return _of_twin(twin, name) == then


def _of_twin(twin: torch.nn.Module, name: str) -> list[Any]:
    # Some of TorchSharp's activations can work in place where PyTorch's cannot.
    return _items(vars(twin).get(name, False if name == "inplace" else None))


def _must_be_set(twin: torch.nn.Module, name: str, pytorch: list[Any]) -> bool:
    """A null may leave the choice to libtorch, where PyTorch writes the same choice out."""
    is_pooling = "pool" in type(twin).__name__.lower()
    return not isinstance(pytorch[0], str) and not (is_pooling and name in ("stride", "padding", "dilation"))


def _items(value: Any) -> list[Any]:
    """Empty for what is not set, or is no plain setting."""
    if isinstance(value, events.Choice):
        with suppress(Unmapped):
            value = spelling.choice(value)
    items = list(value) if isinstance(value, list | tuple) else [value]
    return items if all(isinstance(item, int | float | str) for item in items) else []


def _differ(csharp: list[Any], pytorch: list[Any], twin: torch.nn.Module) -> bool:
    if isinstance(csharp[0], str) or isinstance(pytorch[0], str):
        return (
            type(csharp[0]) is type(pytorch[0]) and csharp != pytorch and (*csharp, *pytorch) != ("constant", "zeros")
        )
    # One number stands for every dimension.
    if len(pytorch) == 1 and (rank := re.search(r"(?<!Pad)(\d)d$", type(twin).__name__)):
        pytorch = pytorch * int(rank[1])
    csharp, pytorch = (
        one * len(other) if len(one) == 1 else one for one, other in ((csharp, pytorch), (pytorch, csharp))
    )
    pairs = zip(csharp, pytorch, strict=False)
    return len(csharp) != len(pytorch) or not all(values.same_number(*pair, _ROUNDING) for pair in pairs)


def _show(items: list[Any]) -> str:
    texts = [values.show_number(item) for item in items]
    return "null" if not texts else texts[0] if len(texts) == 1 else f"({', '.join(texts)})"
