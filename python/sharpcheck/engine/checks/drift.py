"""Adds up what the tolerance for one update forgives in half precision, where a whole update is often below an ulp.

Rounding moves an element to another number only as often as the two exact updates are apart. So over many elements it
stays a small share of the distance moved, and a wrong formula does not.
"""

from dataclasses import dataclass

import torch

from sharpcheck.engine.checks import values
from sharpcheck.engine.checks.comparison import Draft, snapshot
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.model.findings import Code

_FEWEST_ELEMENTS = 24
_MOST_SHARE = 0.1


@dataclass
class _Drift:
    steps: int = 0
    elements: int = 0
    apart: float = 0.0
    csharp: float = 0.0
    pytorch: float = 0.0


def difference(name: str, data: torch.Tensor, twin: torch.Tensor, before: torch.Tensor) -> Draft | None:
    """After a step, and before the twin has taken C#'s values."""
    if twin.dtype not in (torch.float16, torch.bfloat16) or twin.is_meta:
        return None
    if len({(each.dtype, each.shape, each.layout) for each in (data, twin, before)}) > 1:
        return None
    csharp, pytorch = (
        (each.detach().cpu().float() - before.cpu().float()).nan_to_num(0, 0, 0) for each in (data, twin)
    )
    drift: _Drift = notes_of(twin).last_seen.setdefault("drift", _Drift())
    drift.steps += 1
    drift.elements += int((csharp != pytorch).sum())
    drift.apart += float((csharp - pytorch).abs().sum())
    drift.csharp += float(csharp.abs().sum())
    drift.pytorch += float(pytorch.abs().sum())
    if drift.elements < _FEWEST_ELEMENTS:
        return None
    del notes_of(twin).last_seen["drift"]
    share = drift.apart / max(drift.csharp, drift.pytorch)
    if share <= _MOST_SHARE:
        return None
    texts = (values.show_number(total / twin.numel()) for total in (drift.csharp, drift.pytorch))
    steps = "this step" if drift.steps == 1 else f"the last {drift.steps} steps"
    rule = f"the mean distance moved in {steps}: the updates are {share:.0%} apart, beyond {_MOST_SHARE:.0%}"
    return Draft(Code.UPDATE, name, *texts, rule=rule, twin=twin, values=(snapshot(data), snapshot(twin)))
