"""Asks whether torchvision could have drawn what one of TorchVision's transforms has, and as often."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy
import torch

from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.numerics import ks_distance, ks_limit
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.vision import Draw, Drawing, own_draws
from sharpcheck.model import events
from sharpcheck.model.findings import Code

_DRAWS_PER_CALL = 4
_CALLS_TALLIED = 1024
_FALSE_ALARM_RATE = 1e-7
_DRAWS_FOR_A_RANGE = 20_000
# Of the range that torchvision has shown, whose ends it seldom reaches.
_MARGIN = 0.1
_ROUNDING = 1e-6


@dataclass
class _Tally:
    calls: int = 0
    csharp: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    pytorch: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    has_differed: bool = False

    def widen(self, draw: Draw) -> Draw:
        for name, value in draw.items():
            low, high = self.ranges.get(name, (value, value))
            self.ranges[name] = min(low, value), max(high, value)
        return draw

    def outlier(self, draw: Draw) -> str | None:
        for name, value in draw.items():
            low, high = self.ranges.get(name, (numpy.nan, numpy.nan))
            margin = _MARGIN * (high - low) + _ROUNDING * abs(value)
            if not low - margin <= value <= high + margin:
                return name
        return None


def check(comparison: Comparison, state: dict[str, events.Value], call: Invocation) -> None:
    twin, image = call.receiver, call.values[0]
    if twin.generator is not None and isinstance(generator := state.get("generator"), events.ObjectView):
        twin.generator.set_state(generator.state.data.clone())
    # A loop may make the same transform anew for each image.
    key = ("transform", notes_of(twin).made_by, repr(twin.function))
    tally = notes_of(comparison.twins).last_seen.setdefault(key, _Tally())
    draw = twin.drawn(image, call.twins.translate(state["steps"]))
    if draw and not tally.has_differed and not comparison.errors:
        tally.calls += 1
        with own_draws(tally.calls):
            draft = _out_of_range(tally, draw, twin, image) or _unevenly_spread(tally, draw, twin, image)
        if draft is not None:
            tally.has_differed = True
            comparison.add(draft)


def _out_of_range(tally: _Tally, draw: Draw, twin: Drawing, image: torch.Tensor) -> Draft | None:
    for _ in range(_DRAWS_FOR_A_RANGE):
        if (name := tally.outlier(draw)) is None:
            return None
        tally.widen(twin.draw(image))
    assert name is not None
    pytorch = _range(*tally.ranges[name]) if name in tally.ranges else "never drawn"
    rule = f"must be within {_DRAWS_FOR_A_RANGE} of torchvision's draws"
    return Draft(Code.TRANSFORM_DRAWS, name, _range(draw[name], draw[name]), pytorch, rule=rule)


def _unevenly_spread(tally: _Tally, draw: Draw, twin: Drawing, image: torch.Tensor) -> Draft | None:
    if tally.calls > _CALLS_TALLIED:
        return None
    for side, draws in ((tally.csharp, [draw]), (tally.pytorch, [twin.draw(image) for _ in range(_DRAWS_PER_CALL)])):
        for name, value in (item for each in draws for item in each.items()):
            side[name].append(value)
    for name in sorted(tally.csharp.keys() & tally.pytorch.keys()) if tally.calls.bit_count() == 1 else ():
        # A C# float holds about seven digits of a constant.
        found, usual = (numpy.sort(numpy.array(each[name], numpy.float32)) for each in (tally.csharp, tally.pytorch))
        if ks_distance(found, usual) > ks_limit(len(found), len(usual), _FALSE_ALARM_RATE):
            texts = (f"{_range(each[0], each[-1])}, {each.mean():.3g} on average" for each in (found, usual))
            return Draft(
                Code.TRANSFORM_DRAWS, name, *texts, rule=f"must have one distribution, over {tally.calls} calls"
            )
    return None


def _range(low: float, high: float) -> str:
    return f"{low:.6g}" if low == high else f"from {low:.6g} to {high:.6g}"
