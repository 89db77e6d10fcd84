"""Compares one C# tensor with its twin, and leaves the twin fit for the next call.

After an error the twin takes the C# state, so that one cause gives one finding. It also takes values that were only
close: a last bit can flip an argmax, and Adam makes much of noise.
"""

import enum
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import TypeAlias

import torch

from sharpcheck.engine.checks import saved_entries, values
from sharpcheck.engine.checks.comparison import Comparison, Draft, Topic, snapshot
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.twins import graph, kernels
from sharpcheck.engine.twins.dimension_names import has_names, unnamed
from sharpcheck.engine.twins.graph import is_leaf
from sharpcheck.engine.twins.notes import Notes, notes_of
from sharpcheck.engine.twins.registry import Twins, copy_of, overwrite, set_grad
from sharpcheck.model.events import TensorView
from sharpcheck.model.findings import Code

LazyTolerance: TypeAlias = Callable[[], values.Tolerance]
"""Most tensors are bit-equal, and never need theirs."""


class Role(enum.Enum):
    """What a tensor is to a call, with the codes for a difference in its device and in its values."""

    RESULT = (Code.RESULT_DEVICE, Code.RESULT_VALUE)
    STATE = (Code.STATE_DEVICE, Code.STATE_VALUE)
    UPDATED = (Code.STATE_DEVICE, Code.UPDATE)
    GRAD = (Code.GRAD_DEVICE, Code.GRAD_VALUE)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def difference(
    subject: str, role: Role, view: TensorView, twin: torch.Tensor, tolerance: LazyTolerance = values.Tolerance
) -> Draft | None:
    """Structure first, and exactly. Values within rounding are made equal."""
    data = view.data
    if kernels.current.agrees(view.id, data, view.requires_grad, twin):
        return None
    if view.requires_grad == twin.requires_grad and values.is_close(data, twin, tolerance()):
        overwrite(twin, data, view.id)
        return None
    device_code, value_code = role.value
    rule, topic, expected = "must be equal", None, None
    if data.shape != twin.shape:
        code, csharp, pytorch = Code.SHAPE, str(list(data.shape)), str(list(twin.shape))
    elif data.dtype != twin.dtype:
        code, csharp, pytorch = Code.DTYPE, dtype_name(data.dtype), dtype_name(twin.dtype)
    elif data.device != twin.device:
        code, csharp, pytorch = device_code, str(data.device), str(twin.device)
        topic = Topic.DEVICE
    elif data.layout != twin.layout:
        code, csharp, pytorch = Code.SHAPE, str(data.layout), str(twin.layout)
    elif view.requires_grad != twin.requires_grad and not (view.requires_grad and saved_entries.is_tagged(twin)):
        code, csharp, pytorch = Code.AUTOGRAD, *(f"requires_grad={each.requires_grad}" for each in (view, twin))
        topic, expected = Topic.REQUIRES_GRAD, twin.requires_grad
    elif has_names(data) or has_names(twin):
        # Few operators take named tensors. Without names they are views of the same memory.
        return difference(subject, role, replace(view, data=unnamed(data)), unnamed(twin), tolerance)
    elif values.same_bits(data, twin):
        return None
    elif (gap := values.gap(data, twin, tolerance())) is None:
        overwrite(twin, data)
        return None
    else:
        code, csharp, pytorch, rule = value_code, gap.torchsharp, gap.pytorch, gap.rule
    both = (snapshot(data), snapshot(twin))
    draft = Draft(code, subject, csharp, pytorch, rule=rule, twin=twin, values=both, cause=notes_of(twin).cause)
    return replace(draft, topic=topic, expected=expected)


def unexplained(
    comparison: Comparison,
    subject: str,
    role: Role,
    view: TensorView,
    twin: torch.Tensor,
    tolerance: LazyTolerance = values.Tolerance,
    leaf: torch.Tensor | None = None,
) -> Draft | None:
    """As `difference`, but values that are shown not to be TorchSharp's fault are made equal too."""
    draft = difference(subject, role, view, twin, tolerance)
    if draft is None or draft.code is not role.value[1] or comparison.adopting or comparison.explains is None:
        return draft
    if not comparison.explains(draft, twin, tolerance(), leaf):
        return draft
    overwrite(draft.twin, unnamed(view.data))
    return None


def check_state(
    comparison: Comparison,
    subject: str,
    view: TensorView,
    twin: torch.Tensor,
    role: Role = Role.STATE,
    tolerance: LazyTolerance = values.Tolerance,
) -> None:
    """For a tensor that outlives the call, and so must keep its twin: a parameter, a buffer or an argument."""
    if view.id in comparison.compared:
        return
    comparison.compared.add(view.id)
    if not comparison.adopting and is_settled(view, twin, notes_of(twin), comparison.twins):
        return
    if (draft := unexplained(comparison, subject, role, view, twin, tolerance)) is not None:
        comparison.add(draft)
        twin = _take_over(comparison, view, twin)
    if view.grad is not None or (is_leaf(twin) and twin.requires_grad):
        check_grad(comparison, subject, view, twin)


def is_settled(view: TensorView, twin: torch.Tensor, notes: Notes, twins: Twins) -> bool:
    """True only where `check_state` would find nothing and change nothing."""
    if not kernels.current.agrees(view.id, view.data, view.requires_grad, twin):
        return False
    grad = view.grad
    if (grad is None and not view.requires_grad) or not is_leaf(twin):
        return grad is None
    if notes.stranded_at is not None:
        return False
    pytorch = twin.grad
    if grad is None or pytorch is None:
        if grad is None:
            return pytorch is None and notes.grad_cause is None
        return notes.grad_cause is not None and kernels.current.is_zero(grad.id, grad.data)
    is_claimed = twins.tensors.get(grad.id) is pytorch and notes.grad_cause is None
    return is_claimed and kernels.current.agrees(grad.id, grad.data, grad.requires_grad, pytorch)


def claim(comparison: Comparison, view: TensorView, twin: torch.Tensor) -> None:
    """Note that this C# tensor now fills the twin's place in a module or a parameter."""
    notes = notes_of(twin)
    if notes.current_id not in (None, view.id):
        notes.replaced_at = comparison.site
    notes.current_id = view.id
    comparison.twins.tensors[view.id] = twin


def is_superseded(view: TensorView, twin: torch.Tensor) -> bool:
    return notes_of(twin).current_id not in (None, view.id)


def check_grad(
    comparison: Comparison,
    subject: str,
    view: TensorView,
    twin: torch.Tensor,
    tolerance: LazyTolerance = values.Tolerance,
) -> None:
    if any(id(twin) in leaves for leaves in comparison.twins.accumulating.values()):
        return
    notes, subject = notes_of(twin), f"{subject}.grad"
    csharp, pytorch = view.grad, twin.grad if is_leaf(twin) or twin.retains_grad else None
    if csharp is not None and pytorch is not None:
        claim(comparison, csharp, pytorch)
        draft = unexplained(comparison, subject, Role.GRAD, csharp, pytorch, tolerance, twin)
    elif csharp is None and pytorch is None:
        draft = None
    else:
        present = csharp.data if csharp is not None else pytorch
        assert present is not None
        is_zero = kernels.current.is_zero(csharp.id if csharp else 0, present) or present.is_meta or not present.any()
        if is_zero and notes.grad_cause is not None and not comparison.adopting:
            return
        texts = ["None" if side is None else "zeros" if is_zero else "values" for side in (csharp, pytorch)]
        keep = _zeros_like if is_zero else snapshot
        both = (keep(csharp.data if csharp else None), keep(pytorch))
        draft = Draft(Code.ZEROS_FOR_NONE if is_zero else Code.GRAD_VALUE, subject, *texts, twin=twin, values=both)

    if draft is not None:
        draft.of_grad = True
    was_stranded = notes.stranded_at is not None
    is_stranded = csharp is not None and csharp.data.device != view.data.device
    notes.stranded_at = (notes.stranded_at or comparison.site) if is_stranded else None
    if draft is None:
        notes.grad_cause = None
    elif was_stranded and draft.code is Code.GRAD_DEVICE:
        adopt_grad(comparison, view, twin)
    elif draft.code is Code.ZEROS_FOR_NONE and not comparison.adopting:
        comparison.add(draft)
        notes.grad_cause = comparison.site
        if csharp is not None and (old := comparison.twins.tensors.get(csharp.id)) is not None:
            # The program may have kept the old grad, which C# has cleared and PyTorch has only let go of.
            notes_of(old).cause = comparison.site
    else:
        # Zeros in place of None change nothing that a backward adds to them.
        is_unset = pytorch is None and not meaning_of(comparison.site).is_backward
        draft.twin, draft.cause = twin, (notes.grad_cause if is_unset else None) or draft.cause
        comparison.add(draft)
        adopt_grad(comparison, view, twin)


def adopt_grad(comparison: Comparison, view: TensorView, twin: torch.Tensor) -> None:
    notes_of(twin).grad_cause = None
    if view.grad is None:
        twin.grad = None
        return
    grad = copy_of(view.grad)
    graph.taint(grad, graph.TaintedLeaves(unknown=True))
    set_grad(twin, grad)
    assert twin.grad is not None
    claim(comparison, view.grad, twin.grad)


def _zeros_like(tensor: torch.Tensor | None) -> torch.Tensor | None:
    """A snapshot that takes no memory, since an ordinary loop makes one for every grad in every step."""
    return None if tensor is None or tensor.is_meta else _zeros(tensor.shape, tensor.dtype)


@lru_cache(maxsize=256)
def _zeros(shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
    return torch.zeros((), dtype=dtype, device="cpu").expand(shape)


def _take_over(comparison: Comparison, view: TensorView, twin: torch.Tensor) -> torch.Tensor:
    data, notes = view.data, notes_of(twin)
    same_structure = (data.shape, data.dtype, data.device) == (twin.shape, twin.dtype, twin.device)
    # Such a twin also stands for another C# tensor, which is not wrong.
    is_shared = is_superseded(view, twin) or ("sharing" in notes.standing and notes.current_id is None)
    if (
        is_shared
        or not (same_structure or (is_leaf(twin) and torch._has_compatible_shallow_copy_type(twin, data)))
        or (view.requires_grad != twin.requires_grad and not (is_leaf(twin) and view.is_leaf))
    ):
        return comparison.twins.adopt(view, comparison.upstream)
    # A new layer's weight may share memory with an argument, which is not wrong.
    if same_structure and not (is_leaf(twin) and notes.placed_at is comparison.site and notes.current_id):
        overwrite(twin, data)
    else:
        twin.requires_grad_(False)
        twin.data = data.clone()
    if is_leaf(twin):
        twin.requires_grad_(view.requires_grad)
    else:
        graph.taint(twin, comparison.upstream)
    return twin
