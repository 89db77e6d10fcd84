"""Compares an optimizer with its twin: its options, the parameters that it holds, their updates, and its state."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, TypeAlias

import torch

from sharpcheck.engine.checks import drift, optimizer_state, tensors, values, wording
from sharpcheck.engine.checks.comparison import Comparison, Draft, snapshot
from sharpcheck.engine.mapping import Effect
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.twins import kernels, options
from sharpcheck.engine.twins.notes import Cause, Notes, notes_of
from sharpcheck.engine.twins.registry import copy_of, overwrite, tensors_in
from sharpcheck.model import events
from sharpcheck.model.findings import Code

_OPTION_ROUNDING = 1e-9
_SUMS_OF_GRADS = ("exp_avg", "momentum_buffer", "grad_avg")

HeldParameter: TypeAlias = tuple[str, events.TensorView, torch.Tensor, dict[str, Any]]
"""A parameter's name, view and twin, and its state in C#."""
Weights: TypeAlias = dict[int, torch.Tensor]
"""Copies of an optimizer's twin parameters, by the id() of each."""


def weights_of(twin: torch.optim.Optimizer) -> Weights:
    return {id(parameter): parameter.detach().clone() for parameter in tensors_in(twin)}


def prepare_optimizer(comparison: Comparison, view: events.OptimizerView) -> None:
    """Before a call, take in what the program has done to the optimizer without one."""
    for held in events.views_in(view.held) if comparison.twins.exposed else ():
        if isinstance(held, events.TensorView):
            comparison.twins.take_written(held)
    twin = comparison.twins.objects.get(view.id)
    if twin is None:
        return
    options.follow_fields(view, twin, comparison.twins)
    if view.first_group is not None:
        return
    moved = [each for each in tensors_in(twin) if notes_of(each).replaced_at is not None]
    live = {id(parameter) for _, _, parameter, _ in _held(comparison, view)} if moved else ()
    for parameter in moved:
        notes = notes_of(parameter)
        # A move that replaces parameters is harmless until their optimizer is used again, so it is reported now.
        if id(parameter) not in live:
            draft = Draft(Code.OPTIMIZER_PARAMETERS, notes.name, "replaced", "still held", twin=twin)
            draft.at = notes.replaced_at
            comparison.warn(draft, f"holds {id(parameter)}")


def move_since_last_call(twin: torch.optim.Optimizer) -> events.Site | None:
    """TorchSharp finds a parameter's state by its wrapper, which a move can change while the tensor stays."""
    known = notes_of(twin).last_seen.get("moves", {})
    moves = ((notes_of(each).replaced_at, known.get(id(each))) for each in tensors_in(twin))
    return next((now for now, then in moves if now is not then), None)


def check_optimizer(comparison: Comparison, view: events.OptimizerView, effect: Effect, before: Weights | None) -> None:
    twin = comparison.twins.objects.get(view.id)
    if twin is None:
        # Its calls are not replayed, but the parameters that it changes have twins.
        for name, parameter_view, parameter, _ in _held(comparison, view):
            tensors.check_state(comparison, name, parameter_view, parameter)
        return
    held = check_parameters(comparison, view, before)
    if before is not None:
        _check_others(comparison, held, twin, before)
    if not notes_of(twin).last_seen or meaning_of(comparison.site).adds_param_group:
        _check_count(comparison, view, twin)
        optimizer_state.note_start(comparison, view, twin)
    _check_options(comparison, view, twin, effect)
    if view.first_group != 0:
        moves = notes_of(twin).last_seen.setdefault("moves", {})
        moves.update((id(each), notes_of(each).replaced_at) for each in _parameters_shown(view, twin))
    for name, parameter_view, _, state in held:
        # After an error it may have another twin.
        _check_state(comparison, name, state, twin, comparison.twins.tensors[parameter_view.id])


def check_parameters(comparison: Comparison, view: events.OptimizerView, before: Weights | None) -> list[HeldParameter]:
    """After a step the update is judged: at a rate of 1e-3, rounding of the weights would hide a 1% error."""
    held = list(_held(comparison, view))

    found: list[float] = []

    def largest_update() -> float:
        if before is not None and not found:
            found.append(
                max(values.largest(each.detach() - before[id(each)]) for _, _, each, _ in held if id(each) in before)
            )
        return found[0]

    def tolerance_after(old: torch.Tensor) -> values.Tolerance:
        return values.Tolerance(largest_update, before=old)

    times_held = Counter(id(each) for _, _, each, _ in held) if before else Counter()
    for name, parameter_view, parameter, _ in held:
        if before is None or id(parameter) not in before:
            tensors.check_state(comparison, name, parameter_view, parameter)
            continue

        tolerance = partial(tolerance_after, before[id(parameter)])
        earlier = len(comparison.drafts)
        grad_cause = notes_of(parameter).grad_cause
        drifted = drift.difference(name, parameter_view.data, parameter, before[id(parameter)])
        tensors.check_state(comparison, name, parameter_view, parameter, tensors.Role.UPDATED, tolerance)
        if drifted is not None:
            comparison.add(drifted)
        for draft in comparison.drafts[earlier:]:
            draft.cause = grad_cause or draft.cause
            if times_held[id(parameter)] > 1:
                _blame_listing(draft, notes_of(parameter))
    return held


def _check_others(
    comparison: Comparison, held: list[HeldParameter], twin: torch.optim.Optimizer, before: Weights
) -> None:
    """The step has left alone what only the twin holds. From then on, so does the twin."""
    others = before.keys() - {id(parameter) for _, _, parameter, _ in held}
    for group in twin.param_groups if others else ():
        for parameter in [each for each in group["params"] if id(each) in others]:
            old, notes = before[id(parameter)], notes_of(parameter)
            if gap := values.gap_in_update(old, parameter, old):
                draft = Draft(Code.UPDATE, notes.name, gap.torchsharp, gap.pytorch, rule=gap.rule, twin=parameter)
                draft.values = (snapshot(old), snapshot(parameter))
                _blame_listing(draft, notes)
                comparison.add(draft)
                overwrite(parameter, old)
                notes.reported |= {Code.UPDATE}
                group["params"] = [each for each in group["params"] if each is not parameter]


def _blame_listing(draft: Draft, notes: Notes) -> None:
    if notes.mislisted is not None:
        draft.cause, draft.notes = notes.mislisted.site, notes.mislisted.notes


def _held(comparison: Comparison, view: events.OptimizerView) -> Iterator[HeldParameter]:
    for index, (parameter_view, state) in enumerate(view.held):
        if isinstance(parameter_view, events.TensorView):
            parameter = comparison.twins.tensors.get(parameter_view.id)
            if parameter is not None and not tensors.is_superseded(parameter_view, parameter):
                yield notes_of(parameter).name or f"parameter {index}", parameter_view, parameter, state


def _parameters_shown(view: events.OptimizerView, twin: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [each for group in twin.param_groups[view.first_group :] for each in group["params"]]


def _check_count(comparison: Comparison, view: events.OptimizerView, twin: torch.optim.Optimizer) -> None:
    """The other checks go by what C# holds, and so say nothing of what it lacks."""
    shown = _parameters_shown(view, twin)
    if (lacking := len(set(map(id, shown))) - len(view.held)) > 0:
        held = {id(parameter) for _, _, parameter, _ in _held(comparison, view)}
        count = len(set(map(id, tensors_in(twin))))
        draft = Draft(Code.OPTIMIZER_STATE, "number of parameters", str(count - lacking), str(count), twin=twin)
        if names := [name for each in shown if id(each) not in held and (name := notes_of(each).name)]:
            draft.notes = (f"It lacks {wording.names(names)}.",)
        comparison.warn(draft, "count")
    elif (groups := (view.first_group or 0) + len(view.groups)) != len(twin.param_groups):
        counts = (groups, len(twin.param_groups))
        comparison.warn(Draft(Code.OPTIMIZER_STATE, "number of groups", *map(str, counts), twin=twin), "count")


def _check_options(
    comparison: Comparison, view: events.OptimizerView, twin: torch.optim.Optimizer, effect: Effect
) -> None:
    is_new = not notes_of(twin).last_seen or meaning_of(comparison.site).adds_param_group
    standing = notes_of(twin).standing
    for index, (group_view, group) in enumerate(options.shown_groups(view, twin), view.first_group or 0):
        for name, value in group_view.options.items():
            expected = options.read(group, name)
            is_same = (
                value == expected or None in (value, expected) or values.same_number(value, expected, _OPTION_ROUNDING)
            )
            if is_same and not standing:
                continue
            key = f"option {index} {name}"
            if is_same:
                comparison.settle(twin, key)
                continue
            subject = options.key_of(name) + (f" of group {index}" if index or len(view.groups) > 1 else "")
            texts = [values.show_number(side) for side in (value, expected)]
            draft = Draft(Code.SCHEDULE, subject, *texts, twin=twin, key=options.key_of(name), group=index)
            is_scheduled = effect is Effect.SCHEDULE and draft.key in ("lr", "momentum", "beta1")
            if comparison.adopting or is_scheduled:
                comparison.add(draft)
                options.write(group, name, value)
                comparison.settle(twin, key)
            else:
                draft.code = Code.DEFAULT_ARGUMENT if is_new else Code.OPTIMIZER_STATE
                comparison.warn(draft, key)
    options.remember(view, twin, comparison.twins)


def _check_state(
    comparison: Comparison, name: str, state: dict[str, Any], twin: torch.optim.Optimizer, parameter: torch.Tensor
) -> None:
    if comparison.adopting:
        _adopt_state(state, twin, parameter)
        return
    # TorchSharp makes its state before the first step, and PyTorch in it.
    if not twin.state.get(parameter):
        comparison.twins.initial_state.update(each.id for each in state.values() if type(each) is events.TensorView)
    for key, expected in twin.state.get(parameter, {}).items():
        value = state.get(key)
        if _is_same_state(value, expected, comparison):
            continue
        subject = f"{key} of {name}"
        draft = None
        if isinstance(value, events.TensorView) and isinstance(expected, torch.Tensor):

            def tolerance(key: str = key, tensor: torch.Tensor = expected) -> values.Tolerance:
                # A running sum of grads can cancel, and still has the rounding of what was added.
                added = [parameter.grad] if key in _SUMS_OF_GRADS and parameter.grad is not None else []
                return values.Tolerance(lambda: max(map(values.largest, (tensor, *added))), "the largest element")

            draft = tensors.difference(subject, tensors.Role.STATE, value, expected, tolerance)
            # The program can read it as a field. If it differs, that has been said here.
            comparison.twins.tensors[value.id] = copy_of(value) if draft else expected
        elif isinstance(value, int | float):
            # NAdam's running product ends up among float32's subnormals, where few digits are left.
            is_negligible = abs(value - float(expected)) < torch.finfo(torch.float32).tiny
            if not (is_negligible or values.same_number(value, float(expected), optimizer_state.SCALAR_ROUNDING)):
                draft = Draft(Code.OPTIMIZER_STATE, subject, *map(values.show_number, (value, float(expected))))
        elif isinstance(value, events.Disposed):
            draft = Draft(Code.OPTIMIZER_STATE, subject, "disposed", "a tensor")
        if draft is not None:
            draft.code, draft.twin, draft.key, draft.parameter = Code.OPTIMIZER_STATE, twin, key, parameter
            comparison.warn(
                draft, f"state {key} {id(parameter)}", Cause(draft.code, comparison.site, subject, parameter)
            )


def _is_same_state(value: events.Value, expected: Any, comparison: Comparison) -> bool:
    if type(value) is events.TensorView and isinstance(expected, torch.Tensor):
        is_paired = comparison.twins.tensors.get(value.id) is expected
        return is_paired and kernels.current.agrees(value.id, value.data, value.requires_grad, expected)
    return type(value) is int and value == float(expected)


def _adopt_state(state: dict[str, Any], twin: torch.optim.Optimizer, parameter: torch.Tensor) -> None:
    given = {key: value for key, value in state.items() if isinstance(value, events.TensorView | int | float)}
    if not given or (given.get("step") == 0 and not twin.state.get(parameter)):
        return
    own = twin.state[parameter]
    for key, value in given.items():
        old = own.get(key)
        if not isinstance(value, events.TensorView):
            own[key] = torch.tensor(float(value), device="cpu" if old is None else old.device)
        elif old is not None and (old.shape, old.dtype, old.device) == (
            value.data.shape,
            value.data.dtype,
            value.data.device,
        ):
            overwrite(old, value.data)
        else:
            own[key] = value.data.clone()
