"""Finds the tensors that a call has disposed. PyTorch never takes one away from the program."""

from collections.abc import Iterator

from sharpcheck import events
from sharpcheck.checks.comparison import Mismatch
from sharpcheck.findings import Code


def disposed_by(site: events.Site, before: list[events.Value], event: events.Return) -> list[str]:
    """`before` shows the arguments as the call was given them."""
    gone: list[str] = []
    for name, old, new in zip(site.argument_names, before, event.arguments, strict=True):
        if not (type(old) is type(new) is events.ModuleView and new.digest and new.digest == old.digest):
            gone += [each for each in _disposed_in(name, new) if each not in _disposed_in(name, old)]
            gone += [each for each in _lost_fields(old, new, "") if each not in gone]
    if type(event.result) is events.ModuleView and not _disposed_in("", event.arguments):
        gone += _disposed_parts(event.result, "")
    return gone


def mismatch(subject: str) -> Mismatch:
    return Mismatch(Code.DISPOSED, subject, "disposed", "a tensor")


def _disposed_in(name: str, value: events.Value) -> list[str]:
    found, views = [], events.views_in(value)
    for index, view in enumerate(views):
        if view is events.Disposed.TENSOR:
            found.append(name if len(views) == 1 else f"{name}[{index}]")
        elif type(view) is events.ModuleView:
            found += _disposed_parts(view, "")
    return found


def _lost_fields(old: events.Value, new: events.Value, path: str) -> Iterator[str]:
    """A view leaves out the fields whose tensors are disposed."""
    if type(old) is type(new) is events.ModuleView:
        for name, field in old.fields.items():
            if type(field) is events.TensorView and name not in new.fields:
                yield path + name
        for name, child in old.children.items():
            yield from _lost_fields(child, new.children.get(name), f"{path}{name}.")


def _disposed_parts(module: events.ModuleView, path: str) -> Iterator[str]:
    for name, tensor in (*module.parameters.items(), *module.buffers.items()):
        if tensor is events.Disposed.TENSOR:
            yield path + name
    for name, child in module.children.items():
        yield from _disposed_parts(child, f"{path}{name}.")
