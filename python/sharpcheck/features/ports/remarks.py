"""Words what the comparison has found."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy

from sharpcheck.engine.checks.values import index_at
from sharpcheck.features.ports import closeness
from sharpcheck.features.ports.narrowing import Parting
from sharpcheck.features.ports.passes import mode_of
from sharpcheck.features.ports.records import Array, Doubt, Layer, Node, Place
from sharpcheck.model.findings import Code, Item

_MODES = {True: "training mode", False: "eval mode"}
_MOST_SETTINGS = 4


@dataclass
class Remark:
    """A finding, before it is known whose fault it is."""

    code: Code
    place: Place | None
    original: Place | None
    message: str
    items: list[Item]
    cause: Place | None = None
    layer: Layer | None = None
    original_layer: Layer | None = None
    notes: list[str] = field(default_factory=list)
    steps_ago: int = 0


class Obstacle(Exception):
    """The two programs cannot be compared any further."""

    def __init__(self, reason: str, place: Place | None = None) -> None:
        super().__init__(reason)
        self.reason, self.place = reason, place


def sides(subject: str, texts: Iterable[str]) -> Item:
    port, original = texts
    return Item(subject, port, original)


def item_of(subject: str, port: Array | None, original: Array | None, allowed: Array | float = 0.0) -> Item:
    """With the element that is furthest apart."""
    if port is None or original is None or port.size != original.size or not port.size:
        shapes = ["none" if each is None else f"shape {list(each.shape)}" for each in (port, original)]
        return Item(subject, shapes[0], shapes[1], values=(port, original))
    errors = closeness.errors_of(port, original.reshape(port.shape))
    worst = int(numpy.argmax(errors - allowed))
    rule = "must be equal"
    if port.size > 1:
        index = index_at(worst, port.shape)
        rule = f"{int((errors > allowed).sum())} of {port.size} elements, the worst at {index}"
    return Item(subject, show(port.flat[worst].item()), show(original.flat[worst].item()), rule, (port, original))


def show(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(show, value))})"
    return f"{value:.7g}" if isinstance(value, float) else "none" if value is None else str(value)


def at_line(place: Place | None) -> str:
    return f" at line {place.line}" if place else ""


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def and_others(names: Sequence[str]) -> str:
    return names[0] + (f" and {count(len(names) - 1, 'other')}" if len(names) > 1 else "")


def of_doubt(doubt: Doubt) -> str:
    return (
        f"the original's random draw{at_line(doubt.place)} could not be paired with one of the port's for certain. "
        "Draw with torch in both, or load the numbers from one file"
    )


def of_parting(parting: Parting, fallback: Place | None) -> Remark:
    """`fallback` is the port's line where it has no call of its own to show."""
    here, there, agreed = parting.port, parting.original, parting.agreed
    shown, shown_there = here or agreed, there or parting.agreed_there
    remark = Remark(
        Code.PORT_VALUE, shown.place if shown else fallback, shown_there.place if shown_there else None, "", []
    )
    remark.layer, remark.original_layer = shown.layer if shown else None, shown_there.layer if shown_there else None
    if here is None or there is None:
        _one_sided(remark, here, there)
    elif parting.is_data:
        remark.code, remark.message = (
            Code.PORT_DATA,
            f"the input data differs from the original's, from {_call(here)} on",
        )
        remark.items = _items(here, there, "data")
        if there.inputs and _call(here) != _call(there):
            remark.notes.append(f"The original makes it with {_call(there)}.")
        remark.notes.append("The model has not been judged on it.")
    elif None not in (modes := (mode_of(here), mode_of(there))) and modes[0] != modes[1]:
        port, original = (_MODES[bool(each)] for each in modes)
        remark.message = f"{_subject(here)} runs in {port}, and in the original in {original}"
        remark.items, remark.cause = [Item("mode", port, original)], here.mode_set
        remark.notes += [f"The original sets its mode{at_line(there.mode_set)}."] if there.mode_set else []
    else:
        _two_sided(remark, parting, here, there)
    return remark


def _one_sided(remark: Remark, here: Node | None, there: Node | None) -> None:
    if here is not None:
        remark.message = f"the port goes on with {_call(here)}, and the original does not"
        remark.cause = here.layer.made if here.layer and here.layer.is_library else None
    elif there is not None:
        remark.message = f"the original goes on with {_call(there)}, and the port does not"
    remark.items = [sides("next call", (_call(each) if each else "none" for each in (here, there)))]


def _two_sided(remark: Remark, parting: Parting, here: Node, there: Node) -> None:
    calls = _call(here), _call(there)
    remark.message = f"{_subject(here)} gives a result that the original has nowhere"
    if calls[0] != calls[1]:
        remark.message = f"the port computes {calls[0]} where the original computes {calls[1]}"
    remark.items = _items(here, there, "result")
    made = here.layer.made if here.layer and here.layer.is_library else None
    agreed = parting.agreed.place if parting.agreed else None
    # What the port leaves out belongs after its last result that agrees.
    is_left_out = here.is_use and not there.is_use and parting.is_left_out
    remark.cause = agreed if is_left_out and agreed and here.place and agreed.line != here.place.line else made
    if is_left_out and parting.agreed is not None:
        remark.message = f"the original computes {calls[1]} before this {here.op}(), and the port does not"
        remark.items = [sides("next call", calls)]
    if parting.operands is not None:
        shapes = [str(list(each.value.shape)) for each in parting.operands if each.value is not None]
        remark.message = f"{here.op}() is given the shape {shapes[0]} where the original gives it {shapes[1]}"
        remark.items.insert(0, sides("argument", shapes))
        remark.cause = parting.operands[0].place
    last = parting.reaches.place if parting.reaches else None
    if last and here.place and last.line != here.place.line:
        remark.notes.append(f"If these two only spell the same thing differently, look on as far as line {last.line}.")


def _items(here: Node, there: Node, subject: str) -> list[Item]:
    if here.value is not None and there.value is not None and here.value.shape != there.value.shape:
        shapes = Item(f"{subject}'s shape", str(list(here.value.shape)), str(list(there.value.shape)))
        if here.value.size != there.value.size:
            return [shapes]
        return [item_of(subject, here.value, there.value), shapes]
    return [item_of(subject, here.value, there.value)]


def _subject(node: Node) -> str:
    if node.layer is not None and node.layer.is_library and node.layer.path != node.layer.kind:
        return f"{node.layer.kind} {node.layer.path}"
    return f"{node.op}()"


def _call(node: Node) -> str:
    settings = [f"{name}={show(value)}" if name else show(value) for name, value in node.settings[:_MOST_SETTINGS]]
    return f"{node.op or 'tensor'}({', '.join(settings)})"
