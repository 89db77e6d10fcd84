"""Finds what a call has done that no call of PyTorch's does: disposed a tensor, or left another grad mode."""

from collections.abc import Iterator

from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.model import events
from sharpcheck.model.findings import Code


def check_modes(comparison: Comparison, call: events.Call, event: events.Return) -> None:
    if event.modes != call.modes and not may_run_overrides(call):
        comparison.add(other_modes(event.modes, call.modes))


def check_disposal(comparison: Comparison, call: events.Call, event: events.Return) -> None:
    gone: list[str] = []
    names = comparison.site.argument_names
    for name, old, new in zip(names, call.arguments, event.arguments, strict=True):
        are_modules = type(old) is type(new) is events.ModuleView
        # An excerpt does not tell what was disposed before.
        if not (are_modules and ((new.digest and new.digest == old.digest) or old.only not in (None, new.only))):
            gone += [each for each in _disposed_in(name, new) if each not in _disposed_in(name, old)]
            gone += _lost_fields(old, new, "")
    if type(event.result) is events.ModuleView and not _disposed_in("", event.arguments):
        gone += _disposed_parts(event.result)
    if gone and "disposeAfter" not in names and not may_run_overrides(call):
        for subject in gone:
            comparison.add(disposed(subject))


def may_run_overrides(call: events.Call) -> bool:
    """The calls of any override but `forward` are not followed."""
    roots = (view for view in events.views_in(call.arguments) if isinstance(view, events.ModuleView))
    return any(set(view.overrides) - {"forward"} for root in roots for _, view in events.modules_in(root))


def other_modes(csharp: events.Modes, pytorch: events.Modes) -> Draft:
    texts = [f"grad={modes.grad}, inference={modes.inference}" for modes in (csharp, pytorch)]
    return Draft(Code.AUTOGRAD, "the thread", *texts)


def disposed(subject: str) -> Draft:
    return Draft(Code.DISPOSED, subject, "disposed", "a tensor")


def _disposed_in(name: str, value: events.Value) -> list[str]:
    found, views = [], events.views_in(value)
    for index, view in enumerate(views):
        if view is events.Disposed.TENSOR:
            found.append(name if len(views) == 1 else f"{name}[{index}]")
        elif type(view) is events.ModuleView:
            found += _disposed_parts(view)
    return found


def _lost_fields(old: events.Value, new: events.Value, path: str) -> Iterator[str]:
    """A view leaves out the fields whose tensors are disposed. A container's are its items, which may be removed."""
    if type(old) is type(new) is events.ModuleView and old.only == new.only:
        for name, field in () if old.type in ("ParameterList", "ParameterDict") else old.fields.items():
            if type(field) is events.TensorView and name not in new.fields:
                yield path + name
        for name, child in old.children.items():
            yield from _lost_fields(child, new.children.get(name), f"{path}{name}.")


def _disposed_parts(root: events.ModuleView) -> Iterator[str]:
    for path, module in events.modules_in(root):
        for name, tensor in (*module.parameters.items(), *module.buffers.items()):
            if tensor is events.Disposed.TENSOR:
                yield path + name
