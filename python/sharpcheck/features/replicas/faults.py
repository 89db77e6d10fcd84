"""What a rule has found, and how it becomes a finding."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch

from sharpcheck.engine.checks import values
from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.checks.log import Log
from sharpcheck.model import events
from sharpcheck.model.findings import Code

_MOST_LISTED = 8


@dataclass(frozen=True)
class Fault:
    """Of one parameter on one device. The message has `{parameter}` and `{devices}` to be filled in."""

    code: Code
    site: events.Site
    message: str
    parameter: str
    device: str
    has: torch.Tensor | str
    should: torch.Tensor | str
    cause: events.Site | None = None
    notes: tuple[str, ...] = ()
    step: int | None = None
    of_grad: bool = False


def report(log: Log, faults: Sequence[Fault], notes: Sequence[str] = ()) -> None:
    """One finding, in the words of the first fault, with all of its kind as items."""
    first = faults[0]
    alike = [each for each in faults if each.code is first.code]
    same = [each for each in alike if (each.parameter, each.message) == (first.parameter, first.message)]
    devices = listed(dict.fromkeys(each.device for each in same))
    message = first.message.replace("{devices}", devices).replace("{parameter}", first.parameter)
    ordered = sorted(alike, key=lambda each: each.parameter != first.parameter)
    drafts = list({each.subject: each for each in map(_draft, ordered)}.values())
    cause = first.cause
    if cause is not None and (cause.file, cause.line) == (first.site.file, first.site.line):
        cause = None
    lead = replace(
        drafts[0], at=first.site, message=message, cause=cause, notes=(*first.notes, *notes), step=first.step
    )
    log.report([lead, *drafts[1:]])


def listed(items: Iterable[object]) -> str:
    texts = list(map(str, items))
    if len(texts) > _MOST_LISTED:
        texts[_MOST_LISTED - 1 :] = [f"{len(texts) - _MOST_LISTED + 1} more"]
    return " and ".join(filter(None, (", ".join(texts[:-1]), *texts[-1:])))


def _draft(fault: Fault) -> Draft:
    subject = f"{fault.parameter}{'.grad' if fault.of_grad else ''} on {fault.device}"
    has, should = fault.has, fault.should
    if isinstance(has, str) or isinstance(should, str):
        return Draft(fault.code, subject, str(has), str(should))
    has = has.reshape(should.shape)
    error = (has - should).abs().nan_to_num(torch.inf, torch.inf)
    worst = int(error.where(has.isfinite() | should.isfinite(), 0).argmax())
    index = values.index_at(worst, should.shape)
    numbers = [values.show_number(each.flatten()[worst].item()) for each in (has, should)]
    return Draft(fault.code, subject, *numbers, rule=f"the furthest off is at {index}", values=(has, should))
