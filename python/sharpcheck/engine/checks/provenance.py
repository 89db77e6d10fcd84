"""Follows where each tensor got its device, and which tensors share memory."""

from collections.abc import Iterator
from itertools import chain

import torch

from sharpcheck.engine.checks import wording
from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.twins.dimension_names import unnamed
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import tensors_in
from sharpcheck.model import events
from sharpcheck.model.findings import Code


def place_results(comparison: Comparison, made: events.Value) -> None:
    """A new tensor is where one of its inputs was put, or else where this call put it."""
    for _, twin in _paired(comparison, made):
        if notes_of(twin).placed_at is None:
            sources = (notes_of(each).placed_at for each in _given(comparison) if each.device == twin.device)
            notes_of(twin).placed_at = next(sources, None) or comparison.site


def _given(comparison: Comparison) -> Iterator[torch.Tensor]:
    """Lazily, since a model's call may have a callback for each of its layers."""
    for each in comparison.inputs:
        yield from chain(each.parameters(), each.buffers()) if isinstance(each, torch.nn.Module) else tensors_in(each)


def check_sharing(comparison: Comparison, event: events.Return) -> None:
    def comparable(value: events.Value) -> list[tuple[events.TensorView, torch.Tensor]]:
        copied = comparison.twins.copied
        return [
            (view, twin) for view, twin in _paired(comparison, value) if view.storage not in copied and twin.numel()
        ]

    results = comparable(event.result)
    sources = comparable(event.arguments) if results else []
    for view, twin in results:
        for source_view, source in sources:
            if twin.layout == source.layout == torch.strided:
                _check_sharing(comparison, view.storage == source_view.storage, twin, source)


def check_returned_input(comparison: Comparison, view: events.TensorView, twin: torch.Tensor) -> None:
    """For a result that already has another twin. It keeps that one, so no later write would show the difference."""
    source = comparison.twins.tensors[view.id]
    is_comparable = view.storage not in comparison.twins.copied and twin.layout == source.layout == torch.strided
    if is_comparable and twin.numel() and any(each is source for each in tensors_in(comparison.inputs)):
        if not _is_alias(twin, source):
            comparison.twins.uncopied[view.storage] = comparison.site
        _check_sharing(comparison, True, twin, source)


def _paired(comparison: Comparison, value: events.Value) -> list[tuple[events.TensorView, torch.Tensor]]:
    known = comparison.twins.tensors
    return [(view, known[view.id]) for view in events.tensor_views_in(value) if view.id in known]


def _is_alias(one: torch.Tensor, other: torch.Tensor) -> bool:
    # It answers False for any tensor that has names.
    return bool(torch._C._is_alias_of(unnamed(one), unnamed(other)))  # type: ignore[attr-defined]


def _check_sharing(comparison: Comparison, csharp: bool, twin: torch.Tensor, source: torch.Tensor) -> None:
    pytorch = _is_alias(twin, source)
    if csharp != pytorch:
        texts = ["a view of its input" if shares else "a copy" for shares in (csharp, pytorch)]
        comparison.add(Draft(Code.SHARING, "result", *texts, result_path=(), expected=pytorch))
        for tensor in (twin, source):
            notes_of(tensor).standing.add("sharing")
            notes_of(tensor).cause = comparison.site
    elif csharp and "sharing" in notes_of(source).standing:
        notes_of(twin).standing.add("sharing")
        notes_of(twin).cause = notes_of(source).cause


def explain_devices(call: Invocation, leaves: list[torch.Tensor]) -> list[str]:
    """For a call that was given tensors on several devices: where each is, and the line that put it there."""
    named = [("the tensor that it is called on", call.receiver)]
    named += [(argument.name, argument.value) for argument in call.given]
    placed = []
    for name, value in named:
        found = tensors_in(value)
        for index, tensor in enumerate(found):
            label = notes_of(tensor).name or (name if len(found) == 1 else f"{name}[{index}]")
            placed.append((label, tensor.device, notes_of(tensor).placed_at))
    stranded = []
    for leaf in sorted((*leaves, *tensors_in(call.receiver)), key=lambda each: notes_of(each).name):
        if leaf.is_leaf and leaf.grad is not None and leaf.grad.device != leaf.device:
            notes = notes_of(leaf)
            label = notes.name or "a leaf"
            stranded.append((label, leaf.device, notes.placed_at))
            stranded.append((f"{label}.grad", leaf.grad.device, notes.grad_made and notes.grad_made[0]))
    placed = stranded or placed
    if len({device for _, device, _ in placed}) < 2:
        return []

    groups: dict[tuple[torch.device, events.Site | None], list[str]] = {}
    for label, device, site in dict.fromkeys(placed):
        groups.setdefault((device, site), []).append(label)
    return [
        f"{_listed(labels)} on {device}" + (f", put there by {site.title} at line {site.line}." if site else ".")
        for (device, site), labels in groups.items()
    ]


def _listed(labels: list[str]) -> str:
    return f"{wording.names(labels)} {'is' if len(labels) == 1 else 'are'}"
