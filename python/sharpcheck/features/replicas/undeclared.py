"""With no declaration: warns when like parameters have their gradients combined, and differ or get the same batch."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from sharpcheck.engine.checks import values
from sharpcheck.engine.checks.log import Log
from sharpcheck.features.replicas import closeness, drafts
from sharpcheck.features.replicas.drafts import DeviceDraft, draft_of
from sharpcheck.features.replicas.operations import Operation
from sharpcheck.features.replicas.weights import TrackedWeight, WeightTracker
from sharpcheck.model import events
from sharpcheck.model.findings import Code

# Replicas that are kept equal may still drift apart by rounding.
_DRIFT = 1e-3
_NOTES = (
    "A mean of gradients is one model's gradient only if all were taken at the same weights.",
    "If these are replicas, declare them with Expect.Replicas, and every step is checked.",
)


@dataclass(frozen=True, eq=False)
class _Origin:
    weight: TrackedWeight
    device: torch.device
    values: torch.Tensor
    made_at: events.Site
    grad: torch.Tensor | None


@dataclass(frozen=True)
class _GradMark:
    origins: tuple[_Origin, ...]
    """Whose gradients a tensor holds: one parameter's, or those of a flat bucket in order."""
    stacked: tuple[tuple[_Origin, _Origin], ...] = ()
    """Like pairs that lie side by side in it, and have not been combined yet."""


class UnlikeGrads:
    def __init__(self, log: Log, weights: WeightTracker, is_declared: Callable[[TrackedWeight], bool]) -> None:
        self._log, self._weights, self._is_declared = log, weights, is_declared
        self._marks: dict[int, _GradMark] = {}
        self._origins: dict[TrackedWeight, _Origin] = {}
        self._writes = 0
        self._equal: DeviceDraft | None = None
        self._have_differed = False
        """Some combined gradients were not equal, so the devices do not all get one batch."""

    def knows(self, view: events.TensorView) -> bool:
        return view.storage in self._marks

    def forget(self, freed: events.Freed) -> None:
        for storage in freed.storages:
            self._marks.pop(storage, None)

    def follow(self, operation: Operation) -> None:
        if operation.meaning.is_backward:
            if self._writes != self._weights.writes:
                self._marks, self._origins, self._writes = {}, {}, self._weights.writes
        elif operation.meaning.reads_grad:
            self._mark_grad(operation.arguments[0])
        elif self._marks:
            self._pass_on(operation)

    def finish(self) -> None:
        if self._equal is not None and not self._have_differed:
            drafts.report(self._log, [self._equal])

    def _mark_grad(self, parameter: events.Value) -> None:
        if not isinstance(parameter, events.TensorView) or parameter.grad is None:
            return
        weight = self._weights.of(parameter)
        if weight is None or self._is_declared(weight):
            return
        if weight not in self._origins:
            kept = closeness.cpu_copy(parameter.data)
            grad = None if self._have_differed else closeness.cpu_copy(parameter.grad.data)
            self._origins[weight] = _Origin(weight, weight.device, kept, weight.written_at, grad)
        self._marks.setdefault(parameter.grad.storage, _GradMark((self._origins[weight],)))

    def _pass_on(self, operation: Operation) -> None:
        dataflow, given = operation.dataflow, {each.storage for each in operation.inputs}
        changed = [(each, operation.inputs) for each in operation.outputs if each.storage not in given]
        changed += [(each.target, each.sources if each.overwrites else operation.inputs) for each in operation.writes]
        for view, sources in changed:
            marks = [self._marks[each.storage] for each in sources if each.storage in self._marks]
            self._marks.pop(view.storage, None)
            if not marks or not view.data.dim() or self._weights.under(view):
                continue
            mark = marks[0]
            is_stacking = dataflow.stacks or (dataflow.concatenates and view.data.dim() > 1)
            if dataflow.adds:
                self._warn(operation.site, _alike(marks))
            elif dataflow.reduces:
                self._warn(operation.site, mark.stacked)
                mark = _GradMark(mark.origins)
            elif dataflow.concatenates and not is_stacking:
                mark = _GradMark(tuple(origin for each in marks for origin in each.origins))
            elif is_stacking and dataflow.only_moves:
                mark = _GradMark(mark.origins, _alike(marks))
            elif len(marks) > 1 or dataflow.measures_size:
                # Products and norms of gradients are statistics, and not gradients.
                continue
            self._marks[view.storage] = mark

    def _warn(self, site: events.Site, pairs: tuple[tuple[_Origin, _Origin], ...]) -> None:
        unlike = [
            (one, other)
            for one, other in pairs
            if not closeness.within(one.values, other.values, _DRIFT * values.largest(one.values))
        ]
        if unlike:
            drafts.report(self._log, [_draft(site, *pair) for pair in unlike])
        for one, other in pairs:
            if unlike or one.grad is None or other.grad is None or not torch.equal(one.grad, other.grad):
                self._have_differed = True
            elif self._equal is None and one.device != other.device and one.grad.unique().numel() > 2:
                self._equal = _equal_draft(site, one, other)


def _draft(site: events.Site, one: _Origin, other: _Origin) -> DeviceDraft:
    name = other.weight.name or "a parameter"
    what = f"the gradients of {{parameter}} on {one.device} and {{devices}}"
    note = f"The weights on {other.device} come from {other.made_at.title} at {other.made_at.line_from(site)}."
    draft = draft_of(Code.UNLIKE_GRADS_COMBINED, name, other.device, other.values, one.values)
    return replace(draft, at=site, message=f"{site.title} combines {what}, whose weights differ", notes=(note, *_NOTES))


def _equal_draft(site: events.Site, one: _Origin, other: _Origin) -> DeviceDraft:
    message = f"the gradients that {site.title} combines are equal in every step, on {one.device} and {{devices}}"
    notes = ("The devices seem to get the same batch.", _NOTES[1])
    sides = f"equal to that on {one.device}", "from other samples"
    name = other.weight.name or "a parameter"
    return draft_of(
        Code.SAME_GRADS_COMBINED, name, other.device, *sides, is_grad=True, at=site, message=message, notes=notes
    )


def _alike(marks: list[_GradMark]) -> tuple[tuple[_Origin, _Origin], ...]:
    first = marks[0].origins
    return tuple(
        (one, other)
        for mark in marks[1:]
        if len(mark.origins) == len(first)
        for one, other in zip(first, mark.origins, strict=True)
        if one.weight is not other.weight
        and one.values.shape == other.values.shape
        and one.weight.name.rpartition(".")[2] == other.weight.name.rpartition(".")[2]
    )
