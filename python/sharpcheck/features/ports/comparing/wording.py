"""Puts what the comparison has found into words. A list of drafts is one finding, led by the first."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy
import torch

from sharpcheck.engine import numerics
from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.features.ports.comparing.divergence import Divergence
from sharpcheck.features.ports.comparing.passes import mode_of
from sharpcheck.features.ports.messages import UncertainDraw
from sharpcheck.features.ports.records import Array, Layer, Location, Node, site_of
from sharpcheck.model.findings import Code, OriginalPlace

_MODES = {True: "training mode", False: "eval mode"}
_MOST_SETTINGS = 4


def finding(
    drafts: Sequence[Draft],
    message: str,
    places: Sequence[Location | None],
    *,
    layers: Sequence[Layer | None] = (None, None),
    cause: Location | None = None,
    notes: Sequence[str] = (),
) -> list[Draft]:
    """`places` and `layers` have the port's first, and then the original's. The observer fills in a missing place."""
    here, there = places
    module, module_there = (each.path if each else None for each in layers)
    original = OriginalPlace(there.file if there else "", there.line if there else None, module_there)
    first = replace(drafts[0], message=message, notes=tuple(notes), module=module, original=original)
    first.at, first.cause = site_of(here) if here else None, site_of(cause) if cause else None
    return [first, *drafts[1:]]


def of_values(
    code: Code, subject: str, port: Array | None, original: Array | None, allowed: Array | float = 0.0
) -> Draft:
    """Shows the elements that are furthest apart."""
    values = _tensor_of(port), _tensor_of(original)
    if port is None or original is None or port.size != original.size or not port.size:
        shapes = ["none" if each is None else f"shape {list(each.shape)}" for each in (port, original)]
        return Draft(code, subject, *shapes, values=values)
    original = original.reshape(port.shape)
    errors = numerics.errors_of(port, original)
    # A mistake that was found in another way may leave every element within its tolerance.
    found = (numerics.worst_of(port, original, errors, limit) for limit in (allowed, 0.0, -1.0))
    worst = next(filter(None, found))
    return Draft(code, subject, show(worst.one), show(worst.other), rule=worst.summary or Draft.rule, values=values)


def _tensor_of(value: Array | None) -> torch.Tensor | None:
    return None if value is None else torch.from_numpy(numpy.array(value))


def show(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(show, value))})"
    return f"{value:.7g}" if isinstance(value, float) else "none" if value is None else str(value)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def and_others(names: Sequence[str]) -> str:
    return names[0] + (f" and {count(len(names) - 1, 'other')}" if len(names) > 1 else "")


def of_uncertain_draw(uncertain: UncertainDraw) -> str:
    return (
        f"the original's random draw{at_line(uncertain.place)} could not be reliably paired with one of the port's. "
        "Draw with torch in both, or load the numbers from one file"
    )


def of_divergence(divergence: Divergence, fallback: Location | None) -> list[Draft]:
    """`fallback` is the port's line where it has no call of its own to show."""
    here, there = divergence.port, divergence.original
    notes: list[str] = []
    if here is None or there is None:
        calls = [_call(each) if each else "none" for each in (here, there)]
        side, call, other = ("port", calls[0], "original") if here else ("original", calls[1], "port")
        message = f"the {side} also computes {call}, and the {other} does not"
        drafts, cause = [Draft(Code.PORT_VALUE, "next call", *calls)], _layer_made(here) if here else None
    elif divergence.is_data:
        message = f"the input data differs from the original's, starting at {_call(here)}"
        drafts, cause = _results(Code.PORT_DATA, "data", here, there), None
        if there.inputs and _call(here) != _call(there):
            notes.append(f"The original makes it with {_call(there)}.")
        notes.append("The model has not been checked on this data.")
    elif None not in (modes := (mode_of(here), mode_of(there))) and modes[0] != modes[1]:
        port, original = (_MODES[bool(each)] for each in modes)
        message = f"{_subject(here)} runs in {port}, and in the original in {original}"
        drafts, cause = [Draft(Code.PORT_VALUE, "mode", port, original)], here.mode_set
        notes += [f"The original sets its mode{at_line(there.mode_set)}."] if there.mode_set else []
    else:
        drafts, message, cause = _of_two_calls(divergence, here, there)
        last = divergence.reaches.place if divergence.reaches else None
        if last and here.place and last.line != here.place.line:
            notes.append(f"If these two calls are equivalent, check the code that follows, up to line {last.line}.")
    here, there = here or divergence.agreed, there or divergence.agreed_there
    places = here.place if here else fallback, there.place if there else None
    layers = [each.layer if each else None for each in (here, there)]
    return finding(drafts, message, places, layers=layers, cause=cause, notes=notes)


def _of_two_calls(divergence: Divergence, here: Node, there: Node) -> tuple[list[Draft], str, Location | None]:
    """The drafts, the message and the cause."""
    calls = _call(here), _call(there)
    drafts, cause = _results(Code.PORT_VALUE, "result", here, there), _layer_made(here)
    message = f"{_subject(here)} gives a result that the original does not compute"
    if calls[0] != calls[1]:
        message = f"the port computes {calls[0]} where the original computes {calls[1]}"
    if divergence.is_left_out and divergence.agreed is not None:
        message = f"the original computes {calls[1]} before this {here.op}(), and the port does not"
        drafts = [Draft(Code.PORT_VALUE, "next call", *calls)]
        # What the port leaves out belongs after its last result that agrees.
        if (agreed := divergence.agreed.place) and here.place and agreed.line != here.place.line:
            cause = agreed
    if divergence.cause is not None:
        cause = divergence.cause.place
    if divergence.operands is not None:
        shapes = [str(list(each.value.shape)) for each in divergence.operands if each.value is not None]
        message = f"{here.op}() is given the shape {shapes[0]} where the original gives it {shapes[1]}"
        drafts, cause = [Draft(Code.PORT_VALUE, "argument", *shapes), *drafts], divergence.operands[0].place
    return drafts, message, cause


def _results(code: Code, subject: str, here: Node, there: Node) -> list[Draft]:
    values = of_values(code, subject, here.value, there.value)
    if here.value is None or there.value is None or here.value.shape == there.value.shape:
        return [values]
    shapes = Draft(code, f"{subject}'s shape", str(list(here.value.shape)), str(list(there.value.shape)))
    return [values, shapes] if here.value.size == there.value.size else [shapes]


def _layer_made(node: Node) -> Location | None:
    return node.layer.made if node.layer and node.layer.is_library else None


def at_line(place: Location | None) -> str:
    return f" at line {place.line}" if place else ""


def _subject(node: Node) -> str:
    if node.layer is not None and node.layer.is_library and node.layer.path != node.layer.kind:
        return f"{node.layer.kind} {node.layer.path}"
    return f"{node.op}()"


def _call(node: Node) -> str:
    if node.op == "asarray":
        return "tensor()"
    settings = [f"{name}={show(value)}" if name else show(value) for name, value in node.settings[:_MOST_SETTINGS]]
    return f"{node.op or 'tensor'}({', '.join(settings)})"
