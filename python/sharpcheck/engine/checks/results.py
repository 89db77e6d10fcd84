"""Pairs what a C# call returned with what its twin did, and compares the two."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from sharpcheck.engine.checks import provenance, saved_entries, side_effects, tensors, values, wording
from sharpcheck.engine.checks.comparison import Comparison, Draft, Topic
from sharpcheck.engine.mapping import ResultKind
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.mapping.persistence import Saved
from sharpcheck.engine.twins import graph, spelling
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.notes import Cause, notes_of
from sharpcheck.engine.twins.registry import overwrite, tensors_in
from sharpcheck.model import events
from sharpcheck.model.findings import Code

_REAL_ROUNDING = 1e-9


@dataclass(frozen=True)
class Subject:
    """A call's result or a callback's argument, or an item of one."""

    text: str
    result_path: tuple[int | str, ...] | None = None

    def item(self, key: int | str) -> "Subject":
        return Subject(f"{self.text}[{key}]", None if self.result_path is None else (*self.result_path, key))

    def draft(self, code: Code, csharp: str, pytorch: str, **details: Any) -> Draft:
        return Draft(code, self.text, csharp, pytorch, result_path=self.result_path, **details)


RESULT = Subject("result", ())


def check_result(
    comparison: Comparison, subject: Subject, csharp: events.Value, twin: Any, outcome: ResultKind
) -> None:
    """Raises Unmapped if the two are not of one kind, since that is the mapping's fault."""
    match csharp:
        case events.TensorView():
            _check_tensor(comparison, subject, csharp, twin, outcome)
        case events.ModuleView() | events.OptimizerView() | events.ObjectView():
            _pair_object(comparison, subject, csharp, twin)
        case events.Listing():
            comparison.twins.remember_listing(csharp, list(twin))
            _check_listing(comparison, csharp.items, list(twin))
        case dict() if isinstance(twin, Mapping):
            _check_dictionary(comparison, subject, csharp, twin)
        case events.Numbers():
            check_result(comparison, subject, csharp.data.tolist(), twin, outcome)
        case list() | tuple() if isinstance(twin, list | tuple | torch.Tensor):
            _check_sequence(comparison, subject, csharp, twin, outcome)
        case events.Disposed():
            # TorchSharp also has an empty handle where PyTorch has None.
            if isinstance(twin, torch.Tensor):
                comparison.add(replace(side_effects.disposed(subject.text), result_path=subject.result_path))
        case _:
            _check_plain(comparison, subject, csharp, twin)


def adopt_result(comparison: Comparison, csharp: events.Value, subject: str = "its result") -> None:
    """For a call with no twin result."""
    for view in events.views_in(csharp):
        if isinstance(view, events.TensorView) and view.id not in comparison.twins.tensors:
            comparison.taken.append(Draft(Code.RESULT_VALUE, subject, "a tensor", "none"))
            _copy_to_twin(comparison, view)


def _copy_to_twin(comparison: Comparison, view: events.TensorView) -> None:
    twins = comparison.twins
    if view.id not in twins.tensors:
        notes_of(twins.adopt(view, comparison.upstream)).placed_at = comparison.site
        # It may be a view of another tensor, which its twin is not.
        twins.exposed.add(view.storage)
        twins.copied.add(view.storage)


def _check_tensor(
    comparison: Comparison, subject: Subject, view: events.TensorView, twin: Any, outcome: ResultKind
) -> None:
    twins = comparison.twins
    if twin is None and outcome is ResultKind.SUCCESSOR:
        # A grad of zeros against None, which the check of its parameter has seen.
        notes_of(twins.adopt(view, comparison.upstream)).cause = notes_of(comparison.inputs[0]).grad_cause
        return
    if isinstance(twin, bool | int | float):
        _check_plain(comparison, subject, view.data.item() if view.data.numel() == 1 else view.data.tolist(), twin)
        _copy_to_twin(comparison, view)
        return
    if not isinstance(twin, torch.Tensor):
        raise Unmapped(f"TorchSharp returns a tensor, and PyTorch {type(twin).__name__}")
    known = twins.tensors.get(view.id)
    if known is twin and view.id in comparison.compared:
        return
    if outcome is ResultKind.UNINITIALISED and view.data.shape == twin.shape:
        overwrite(twin, view.data)
    saved_entries.follow(comparison, view, twin)
    draft = tensors.unexplained(comparison, subject.text, tensors.Role.RESULT, view, twin)
    if draft is None and known is None:
        draft = _other_leafness(comparison, subject, view, twin)
    if draft is not None:
        comparison.add(replace(draft, result_path=subject.result_path))
        _copy_to_twin(comparison, view)
    elif known is None or outcome is ResultKind.SUCCESSOR:
        twins.tensors[view.id] = twin
    elif known is not twin and subject.result_path == () and outcome is ResultKind.EQUAL:
        provenance.check_returned_input(comparison, view, twin)


def _other_leafness(
    comparison: Comparison, subject: Subject, view: events.TensorView, twin: torch.Tensor
) -> Draft | None:
    """A new tensor that is no leaf never gets a grad. An alias of an argument passes its grad on to that."""
    if not twin.requires_grad or view.is_leaf == graph.is_leaf(twin):
        return None
    if any(each.requires_grad for each in tensors_in(comparison.inputs)) and not view.is_leaf:
        return None
    csharp, pytorch = (f"is_leaf={side}" for side in (view.is_leaf, not view.is_leaf))
    return subject.draft(Code.AUTOGRAD, csharp, pytorch, twin=twin, topic=Topic.IS_LEAF, expected=not view.is_leaf)


def _pair_object(
    comparison: Comparison,
    subject: Subject,
    view: events.ModuleView | events.OptimizerView | events.ObjectView,
    twin: Any,
) -> None:
    if isinstance(view, events.ModuleView) and not isinstance(twin, torch.nn.Module):
        raise Unmapped(f"TorchSharp returns a module, and PyTorch {type(twin).__name__}")
    if twin is None or (isinstance(view, events.ObjectView) and not view.library):
        return
    known = comparison.twins.objects.setdefault(view.id, twin)
    if isinstance(view, events.ModuleView) and known is not twin:
        other = f"the module {name}" if (name := notes_of(twin).name) else "another module"
        comparison.add(subject.draft(Code.RESULT_VALUE, f"a {view.type}", other, twin=twin))


def _check_sequence(comparison: Comparison, subject: Subject, csharp: Any, twin: Any, outcome: ResultKind) -> None:
    if isinstance(twin, torch.Tensor):
        twin = [twin]
    if all(isinstance(item, int | float | str) for item in (*csharp, *twin)) and len(csharp) != len(twin):
        comparison.add(subject.draft(Code.RESULT_VALUE, str(list(csharp)), str(list(twin)), expected=len(twin)))
        return
    if len(csharp) != len(twin) and isinstance(csharp, tuple):
        # A C# tuple is flat and of fixed length, with null for what was not asked for.
        csharp, twin = ([item for item in _flattened(side) if item is not None] for side in (csharp, twin))
        if len(csharp) != len(twin):
            raise Unmapped(f"TorchSharp returns {len(csharp)} values, and PyTorch {len(twin)}")
    if len(csharp) != len(twin):
        comparison.add(subject.draft(Code.SHAPE, f"{len(csharp)} items", f"{len(twin)} items", expected=len(twin)))
        return
    for index, (one, other) in enumerate(zip(csharp, twin, strict=True)):
        check_result(comparison, subject.item(index), one, other, outcome)


def _flattened(value: Any) -> Iterator[Any]:
    for item in value:
        if type(item) is tuple:
            yield from _flattened(item)
        else:
            yield item


def _check_listing(comparison: Comparison, csharp: list[events.Value], twin: list[Any]) -> None:
    """A module's parts. They have twins already, so what is compared is which ones are listed."""
    if all(isinstance(item, float) for item in (*csharp, *twin)):
        _check_sequence(comparison, RESULT, csharp, twin, ResultKind.EQUAL)
        return
    twins = comparison.twins
    listed = [item[1] if isinstance(item, tuple) else item for item in csharp]
    expected = [item[1] if isinstance(item, tuple) else item for item in twin]
    found = [
        (twins.tensors if isinstance(view, events.TensorView) else twins.objects).get(getattr(view, "id", 0))
        for view in listed
    ]
    times = Counter(map(id, found))
    if times == Counter(map(id, expected)):
        return
    draft = Draft(Code.REGISTRATION, comparison.site.title, f"lists {len(found)}", f"lists {len(expected)}")
    draft.topic, draft.expected = Topic.LENGTH, len(expected)
    if not found and any(cause.site is None for cause in notes_of(comparison.inputs[0]).causes.values()):
        # A constructor goes through its parts to set them, and here nothing shows what it would have done to them.
        comparison.add(replace(draft, code=Code.RESULT_VALUE, torchsharp="nothing", pytorch=f"{len(expected)} parts"))
        return
    odd = [part for part in expected if isinstance(part, torch.Tensor) and times[id(part)] != 1]
    for fault, is_listed in (("Left out", False), ("Listed more than once", True)):
        if names := [notes_of(part).name for part in odd if (id(part) in times) == is_listed]:
            draft.notes += (f"{fault}: {wording.names(names)}.",)
    if not _lacks_a_registration(comparison.inputs[0]):
        comparison.add(draft)
    cause = Cause(Code.REGISTRATION, comparison.site)
    for part in odd:
        notes_of(part).mislisted = notes_of(part).mislisted or cause


def _lacks_a_registration(owner: object) -> bool:
    """Then a listing is bound to differ, for a reason that has been reported."""
    tree = owner.modules() if isinstance(owner, torch.nn.Module) else ()
    return any(key.startswith("registers") for module in tree for key in notes_of(module).standing)


def check_saved(comparison: Comparison, saved: Saved) -> None:
    """A file has values, and neither devices nor requires_grad."""
    if saved.csharp is None:
        notes = (saved.refusal,) if saved.refusal else ()
        comparison.add(
            Draft(Code.STATE_VALUE, "the file", "bytes that cannot be read back", "a state dict", notes=notes)
        )
        return
    _check_keys(comparison, saved.csharp, saved.pytorch)
    for key in filter(saved.csharp.__contains__, saved.pytorch):
        view = events.TensorView(0, 0, saved.csharp[key].detach().cpu(), False, True, None)
        twin = saved.pytorch[key].detach().to("cpu", copy=True)
        if draft := tensors.difference(f"saved {key}", tensors.Role.STATE, view, twin):
            comparison.add(replace(draft, key=key))


def _check_dictionary(
    comparison: Comparison, subject: Subject, csharp: dict[Any, Any], twin: Mapping[Any, Any]
) -> None:
    """A state dict or a batch."""
    _check_keys(comparison, csharp, twin)
    for key, view in csharp.items():
        if key in twin:
            entry = twin[key]
            if meaning_of(comparison.site).gives_state_dict and isinstance(view, events.TensorView):
                # That these are live is reported where the program computes with one.
                entry = entry.detach().requires_grad_(view.requires_grad)
            check_result(comparison, subject.item(key), view, entry, ResultKind.EQUAL)


def _check_keys(comparison: Comparison, csharp: Mapping[Any, Any], twin: Mapping[Any, Any]) -> None:
    owner = next((each for each in comparison.inputs if each is not None), None)
    for key in (*csharp, *twin):
        if (key in csharp) != (key in twin):
            draft = Draft(Code.REGISTRATION, key, *("saved" if key in side else "not saved" for side in (csharp, twin)))
            draft.topic, draft.expected = Topic.IN_STATE_DICT, key in twin
            if isinstance(owner, torch.nn.Module):
                draft.twin = owner
                comparison.warn(draft, f"registers {key}", Cause(Code.REGISTRATION, comparison.site, key))
            else:
                comparison.add(draft)


def _check_plain(comparison: Comparison, subject: Subject, csharp: events.Value, twin: Any) -> None:
    rounding = _REAL_ROUNDING
    if csharp is None:
        if (
            isinstance(twin, torch.Tensor)
            and comparison.site.returns != "Void"
            and not meaning_of(comparison.site).reads_grad
        ):
            comparison.add(subject.draft(Code.RESULT_VALUE, "null", "a tensor"))
        return
    if isinstance(twin, torch.Tensor) and twin.numel() == 1:
        rounding, twin = values.rounding_of(twin.dtype), twin.item()
    if isinstance(csharp, events.Choice):
        csharp = spelling.choice(csharp)
    if isinstance(csharp, torch.device) and isinstance(twin, torch.device):
        # Without an index it names the current device, which is all that a C# program can have.
        equal = (csharp.type, csharp.index or 0) == (twin.type, twin.index or 0)
    elif isinstance(csharp, int | float | complex) and isinstance(twin, int | float | complex):
        equal = values.same_number(csharp, twin, 0 if isinstance(csharp, int) else rounding)
    elif type(csharp) is type(twin):
        equal = csharp == twin
    else:
        raise Unmapped(f"TorchSharp returns {type(csharp).__name__}, and PyTorch {type(twin).__name__}")
    if not equal:
        comparison.add(subject.draft(Code.RESULT_VALUE, _show(csharp), _show(twin)))


def _show(value: Any) -> str:
    return tensors.dtype_name(value) if isinstance(value, torch.dtype) else values.show_number(value)
