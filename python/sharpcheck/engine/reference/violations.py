"""Compares the layout that the rules expect with the one that was found."""

import enum
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from sharpcheck.engine.reference.layout import Grad, Held, Layout, NewObject, Placement, Slot


class Aspect(enum.Enum):
    PRESENCE = "presence"
    DEVICE = "device"
    DTYPE = "dtype"
    REQUIRES_GRAD = "requires_grad"
    LEAF = "is_leaf"
    CLEARING = "clearing"
    IDENTITY = "identity"
    TIES = "ties"
    OPTIMIZER = "optimizer"


@dataclass(frozen=True)
class Violation:
    """One broken rule. `name` is that of a slot, or of an optimizer's entry."""

    name: str
    aspect: Aspect
    expected: str
    actual: str
    of_grad: bool = False

    @property
    def subject(self) -> str:
        return f"{self.name}.grad" if self.of_grad else self.name

    def __str__(self) -> str:
        return f"{self.subject}: {self.aspect.value} should be {self.expected}, and is {self.actual}"


def violations(expected: Layout, actual: Layout, *, same_objects: bool = True) -> list[Violation]:
    """Every way in which `actual` departs from `expected`.

    Pass `same_objects=False` when the two describe different sets of objects. Ties are then still compared.
    """
    wanted = {slot.name: slot for slot in expected.slots}
    found = {slot.name: slot for slot in actual.slots}
    broken = [
        Violation(name, Aspect.PRESENCE, slot.kind, "absent") for name, slot in wanted.items() if name not in found
    ]
    broken += [
        Violation(name, Aspect.PRESENCE, "absent", slot.kind) for name, slot in found.items() if name not in wanted
    ]
    shared = [name for name in wanted if name in found]
    wanted_ties, found_ties = _ties(wanted, shared), _ties(found, shared)
    for name in shared:
        broken += _of_slot(wanted[name], found[name], same_objects)
        if wanted_ties[name] != found_ties[name]:
            broken.append(Violation(name, Aspect.TIES, wanted_ties[name], found_ties[name]))
    for index, (before, after) in enumerate(zip(expected.optimizers, actual.optimizers, strict=False)):
        for name in shared:
            should, does = expected.is_held(name, index), actual.is_held(name, index)
            if should != does:
                broken.append(Violation(name, Aspect.OPTIMIZER, _held_text(should), _held_text(does)))
        for position, (one, other) in enumerate(zip(before, after, strict=False)):
            broken += _of_state(f"optimizer {index}, parameter {position}", one, other)
    return broken


def _of_slot(expected: Slot, actual: Slot, same_objects: bool) -> Iterator[Violation]:
    name = expected.name
    if expected.kind != actual.kind:
        yield Violation(name, Aspect.PRESENCE, expected.kind, actual.kind)
    yield from _of_placement(name, expected.placement, actual.placement)
    if expected.requires_grad != actual.requires_grad:
        yield Violation(name, Aspect.REQUIRES_GRAD, str(expected.requires_grad), str(actual.requires_grad))
    if expected.is_leaf != actual.is_leaf:
        yield Violation(name, Aspect.LEAF, str(expected.is_leaf), str(actual.is_leaf))
    if same_objects and _replaced(expected.identity, actual.identity):
        yield Violation(name, Aspect.IDENTITY, "the same object", "a new object")

    should, does = expected.grad, actual.grad
    # Converting to a narrower dtype can round a grad to zeros, so only the loss of zeros breaks a rule.
    if (should is None) != (does is None) or (should and does and should.is_zero and not does.is_zero):
        yield Violation(name, Aspect.CLEARING, _grad_text(should), _grad_text(does), of_grad=True)
    if should and does:
        yield from _of_placement(name, should.placement, does.placement, of_grad=True)
        if same_objects and _replaced(should.identity, does.identity):
            yield Violation(name, Aspect.IDENTITY, "the same object", "a new object", of_grad=True)


def _of_placement(name: str, expected: Placement, actual: Placement, of_grad: bool = False) -> Iterator[Violation]:
    if expected.device != actual.device:
        yield Violation(name, Aspect.DEVICE, str(expected.device), str(actual.device), of_grad)
    if expected.dtype != actual.dtype:
        should, does = (str(placement.dtype).removeprefix("torch.") for placement in (expected, actual))
        yield Violation(name, Aspect.DTYPE, should, does, of_grad)


def _of_state(name: str, expected: Held, actual: Held) -> Iterator[Violation]:
    for key in sorted({*expected.state, *actual.state}):
        if key in expected.state and key in actual.state:
            yield from _of_placement(f"{name}, {key}", expected.state[key], actual.state[key])
        else:
            should, does = ("present", "absent") if key in expected.state else ("absent", "present")
            yield Violation(f"{name}, {key}", Aspect.PRESENCE, should, does)


def _ties(slots: dict[str, Slot], names: list[str]) -> dict[str, str]:
    groups: defaultdict[Hashable, list[str]] = defaultdict(list)
    for name in names:
        groups[slots[name].identity].append(name)
    others = {name: [other for other in groups[slots[name].identity] if other != name] for name in names}
    return {name: f"tied to {', '.join(tied)}" if tied else "untied" for name, tied in others.items()}


def _replaced(expected: Hashable, actual: Hashable) -> bool:
    return not isinstance(expected, NewObject) and expected != actual


def _grad_text(grad: Grad | None) -> str:
    return "None" if grad is None else "zeros" if grad.is_zero else "values"


def _held_text(held: bool) -> str:
    return "held" if held else "not held"
