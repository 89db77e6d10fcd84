"""Replicas must compute one function: in the same mode, and from equal buffers."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from sharpcheck.engine.checks import values
from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.drafts import draft_of, listed
from sharpcheck.features.replicas.inputs.records import BufferRead, Mode
from sharpcheck.features.replicas.inputs.samples import Step
from sharpcheck.model.findings import Code

_BUFFER_ROUNDING = 1e-4


def unlike_modes(step: int, passes: Step, noun: str) -> list[Draft]:
    """A layer that is in `eval()` everywhere is frozen, as it could be on one device."""
    modes: dict[int, dict[str, list[Mode]]] = {}
    for name, own in passes.items():
        for at, mode in (each for one in own for each in one.modes.items()):
            modes.setdefault(at, {}).setdefault(name, []).append(mode)
    for found in modes.values():
        training = {name: own[0] for name, own in found.items() if any(each.is_training for each in own)}
        evaluating = {name: own[0] for name, own in found.items() if name not in training}
        if training and evaluating:
            mode, other = next(iter(evaluating.values())), next(iter(training.values()))
            # A later call of train() has missed some.
            is_missed = mode.set_at is not None and other.set_in > mode.set_in
            return [
                Draft(
                    Code.TRAINS_IN_EVAL,
                    f"{mode.name} on {listed(evaluating)}",
                    "eval()",
                    "train()",
                    at=mode.set_at if is_missed else mode.site,
                    message=f"{mode.name} trains in eval() on {listed(evaluating)}, but not on {listed(training)}",
                    cause=other.set_at if is_missed else mode.set_at,
                    notes=(f"Call train() on every {noun} after evaluating.",),
                    step=step,
                )
            ]
    return []


class Buffers:
    """A buffer drifts if it differs, and nothing has made it equal since the step before."""

    def __init__(self) -> None:
        self._syncs: dict[int, int] = {}
        """How often each had been made equal, as of the last step."""
        self._reported: set[int] = set()

    def drafts(self, step: int, passes: Step) -> Iterator[Draft]:
        reads: dict[int, dict[str, BufferRead]] = {}
        for name, own in passes.items():
            for at, read in (each for one in own for each in one.buffers.items()):
                reads.setdefault(at, {}).setdefault(name, read)
        for at, found in reads.items():
            (first_name, first), *others = found.items()
            expected = torch.from_numpy(first.values)
            allowed = _BUFFER_ROUNDING * values.largest(expected)
            unlike = {
                name: read
                for name, read in others
                if read.values.shape == first.values.shape
                and not closeness.within(torch.from_numpy(read.values), expected, allowed)
            }
            syncs, earlier = [each.syncs for each in found.values()], self._syncs.get(at)
            self._syncs[at] = min(syncs)
            if unlike and earlier == max(syncs) and at not in self._reported:
                self._reported.add(at)
                yield _drift(step, first_name, first, unlike)


def _drift(step: int, first_name: str, first: BufferRead, unlike: dict[str, BufferRead]) -> Draft:
    read, where = next(iter(unlike.values())), listed(unlike)
    has, should = torch.from_numpy(read.values), torch.from_numpy(first.values)
    gap, size = (values.show_number(values.largest(each)) for each in (has - should, should))
    at = read.written_at or first.written_at or read.site
    notes = (
        f"It is off by up to {gap}, where its largest element is {size}.",
        f"The training forward reads it in {read.site.title} at {read.site.line_from(at)}.",
        "Average it over the replicas after each step, or copy the first one's to the others.",
    )
    message = f"the buffer {read.name} on {where} drifts away from the one on {first_name}"
    draft = draft_of(Code.BUFFER_DRIFTS, read.name, where, has, should)
    return replace(draft, at=at, message=message, notes=notes, step=step)
