"""Chooses the calls whose two sides run at the same time: long ones, whose twins cannot draw random numbers.

The sides share the generators, so a twin that draws must go first, and put them back.
"""

import re
from functools import cache

import torch

from sharpcheck.engine.mapping import Effect, Rule
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.registry import modules_in
from sharpcheck.model.events import Site

LEAST_SECONDS = 100e-6
"""A shorter call gains less than it costs to hand over."""

_OPS = tuple(f"TorchSharp.torch{each}" for each in ("", ".Tensor", ".nn.functional", ".linalg", ".fft", ".special"))
_ALWAYS_DRAW = re.compile("Fractional|Lazy|RReLU")


def can_overlap(rule: Rule, call: Invocation) -> bool:
    """For a call that does not call back."""
    if rule.effect in (Effect.BACKWARD, Effect.STEP):
        return not call.twins.has_scripts
    if not rule.only_computes:
        return False
    if isinstance(call.receiver, torch.nn.Module):
        return meaning_of(call.site).runs_module and not any(map(_may_draw, modules_in(call.receiver)))
    return _never_draws(call.site) or (call.site.name == "scaled_dot_product_attention" and not call.get("p"))


def _may_draw(layer: torch.nn.Module) -> bool:
    kind: type = type(layer)
    rate = _rate_of(kind)
    return rate is None or (layer.training and bool(vars(layer).get(rate)))


@cache
def _rate_of(kind: type) -> str | None:
    """The attribute that says whether it draws in training, if it has that. None if it may always draw."""
    if not kind.__module__.startswith("torch.nn.") or _ALWAYS_DRAW.search(kind.__name__):
        return None
    return "p" if "Dropout" in kind.__name__ else "dropout"


@cache
def _never_draws(site: Site) -> bool:
    """PyTorch tags each operator that may, but for its quantized recurrent layers."""
    if site.type not in _OPS or site.name.startswith("quantized_"):
        return False
    found = (getattr(torch.ops.aten, name, None) for name in (site.name, f"{site.name}_loss"))
    operator = next((each for each in found if isinstance(each, torch._ops.OpOverloadPacket)), None)
    if operator is None:
        return site.name.startswith("op_")
    return all(torch.Tag.nondeterministic_seeded not in getattr(operator, each).tags for each in operator.overloads())
