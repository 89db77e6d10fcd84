"""Compares a new layer's settings, such as its stride, with its twin's.

The two may spell one setting differently and still compute the same, so a difference is told only once the layer is
part of a call with an error. The finding is then at the line that made the layer.
"""

from contextlib import suppress
from typing import Any

import torch

from sharpcheck import events
from sharpcheck.checks import values
from sharpcheck.checks.comparison import Comparison, Mismatch
from sharpcheck.findings import Code
from sharpcheck.replay import spelling
from sharpcheck.replay.errors import Unmapped
from sharpcheck.replay.notes import notes_of

_KEY = "settings"
# TorchSharp keeps some of them in float32.
_ROUNDING = 1e-6


def note(comparison: Comparison, settings: dict[str, events.Value], twin: torch.nn.Module) -> None:
    for name, value in settings.items():
        csharp, pytorch = _items(value), _of_twin(twin, name)
        if csharp and pytorch and f"default {name}" not in notes_of(twin).standing and _differ(csharp, pytorch):
            mismatch = Mismatch(Code.LAYER_SETTING, name, _show(csharp), _show(pytorch), twin=twin, at=comparison.site)
            notes_of(twin).last_seen.setdefault(_KEY, []).append((mismatch, pytorch))


def blame(comparison: Comparison) -> None:
    """For a call with an error."""
    for owner in comparison.inputs:
        for layer in owner.modules() if isinstance(owner, torch.nn.Module) else ():
            noted = notes_of(layer).last_seen.pop(_KEY, ())
            # The program may have set it since.
            standing = [each for each, then in noted if _of_twin(layer, each.subject) == then]
            for mismatch in standing:
                comparison.warn(mismatch, f"setting {mismatch.subject}")
            if standing:
                return


def _of_twin(twin: torch.nn.Module, name: str) -> list[Any]:
    # Some of TorchSharp's activations can work in place where PyTorch's cannot.
    return _items(vars(twin).get(name, False if name == "inplace" else None))


def _items(value: Any) -> list[Any]:
    """Empty for what is not set, or is no plain setting."""
    if isinstance(value, events.Choice):
        with suppress(Unmapped):
            value = spelling.choice(value)
    items = list(value) if isinstance(value, list | tuple) else [value]
    return items if all(isinstance(item, int | float | str) for item in items) else []


def _differ(csharp: list[Any], pytorch: list[Any]) -> bool:
    if isinstance(csharp[0], str) or isinstance(pytorch[0], str):
        return type(csharp[0]) is type(pytorch[0]) and csharp != pytorch
    # One number stands for every dimension.
    csharp, pytorch = (
        one * len(other) if len(one) == 1 else one for one, other in ((csharp, pytorch), (pytorch, csharp))
    )
    pairs = zip(csharp, pytorch, strict=False)
    return len(csharp) != len(pytorch) or not all(values.same_number(*pair, _ROUNDING) for pair in pairs)


def _show(items: list[Any]) -> str:
    texts = [values.show_number(item) for item in items]
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"
