"""Drafts about one parameter on one device, and how those of many devices become one finding."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch

from sharpcheck.engine import numerics
from sharpcheck.engine.checks import values
from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.checks.log import Log
from sharpcheck.features.replicas import closeness
from sharpcheck.model.findings import Code

_MOST_LISTED = 8

Shown: TypeAlias = torch.Tensor | str


@dataclass(eq=False, kw_only=True)
class DeviceDraft(Draft):
    """Its message has `{parameter}` and `{devices}`, which are filled in once all the devices are known."""

    name: str
    """Of the parameter."""
    place: str
    """The device, or the devices of one replica."""


def draft_of(
    code: Code, parameter: str, device: object, actual: Shown, expected: Shown, is_grad: bool = False, **fields: Any
) -> DeviceDraft:
    """`fields` are those of a Draft. Two tensors are shown by the element that differs most."""
    if not (isinstance(actual, str) or isinstance(expected, str)):
        if actual.numel() != expected.numel():
            actual, expected = (f"shape {list(each.shape)}" for each in (actual, expected))
        else:
            actual = actual.reshape(expected.shape)
            one, other = numerics.as_array(actual), numerics.as_array(expected)
            worst = numerics.worst_of(one, other, closeness.errors_of(one, other), allowed=-1)
            assert worst is not None
            fields |= {"rule": f"the largest difference is at {worst.index}", "values": (actual, expected)}
            actual, expected = values.show_number(worst.one), values.show_number(worst.other)
    subject = f"{parameter}{'.grad' if is_grad else ''} on {device}"
    return DeviceDraft(code, subject, str(actual), str(expected), name=parameter, place=str(device), **fields)


def report(log: Log, drafts: Sequence[DeviceDraft]) -> None:
    """One finding, in the words of the first draft, with all that have its code as items."""
    first, site, cause = drafts[0], drafts[0].at, drafts[0].cause
    alike = sorted((each for each in drafts if each.code is first.code), key=lambda each: each.name != first.name)
    same = (each for each in alike if (each.name, each.message) == (first.name, first.message))
    devices = listed(dict.fromkeys(each.place for each in same))
    message = first.message.replace("{devices}", devices).replace("{parameter}", first.name)
    if site and cause and (cause.file, cause.line) == (site.file, site.line):
        cause = None
    lead, *others = {each.subject: replace(each, notes=()) for each in alike}.values()
    log.report([replace(lead, at=site, message=message, cause=cause, notes=first.notes, step=first.step), *others])


def listed(items: Iterable[object]) -> str:
    texts = list(map(str, items))
    if len(texts) > _MOST_LISTED:
        texts[_MOST_LISTED - 1 :] = [f"{len(texts) - _MOST_LISTED + 1} more"]
    return " and ".join(filter(None, (", ".join(texts[:-1]), *texts[-1:])))
