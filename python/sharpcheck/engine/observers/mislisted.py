"""Notices a list of parameters that is not PyTorch's, and follows them from then on. wrong_lists.py judges them."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch

from sharpcheck.engine.mapping import Effect
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.observers.wrong_lists import Source, StepRecord, WatchedParameter, WrongList
from sharpcheck.engine.twins import graph
from sharpcheck.engine.twins.coroutine import Finished
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import Returned, tensors_in
from sharpcheck.model import events

if TYPE_CHECKING:
    from sharpcheck.engine.checks.call_check import CallCheck


class MislistedParameters(Observer):
    """Parameters are known by the id() of their twins."""

    def __init__(self) -> None:
        self._lists: dict[tuple[events.Site, int], WrongList] = {}
        self._watched: dict[int, WatchedParameter] = {}
        self._listed_rightly: set[int] = set()
        """Since the last backward, or since a module was made."""
        self._after_wrong_modules = -1
        """The count of calls at which the next call after a wrong list of modules ends."""
        self._given_directly: set[int] = set()
        self._held: WeakKeyDictionary[torch.optim.Optimizer, dict[int, Source]] = WeakKeyDictionary()
        self._filled_at: WeakKeyDictionary[torch.optim.Optimizer, events.Site] = WeakKeyDictionary()
        """Where each optimizer was last given parameters."""
        self._returning: CallCheck | None = None

    def start(self, run_state: RunState) -> None:
        self._open, self._twins, self._log = run_state.open, run_state.twins, run_state.log

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        return not (self._lists and meaning_of(site).may_write)

    def before(self, event: events.Event) -> None:
        if type(event) is events.Return:
            self._returning = self._open.get(event.call)
        elif type(event) is events.Call and meaning_of(event.site).runs_autograd:
            self._listed_rightly.clear()
            if self._lists:
                self._begin_backward(event)

    def after(self, event: events.Event) -> None:
        check, self._returning = self._returning, None
        call = check.twin_call if check else None
        if type(event) is not events.Return or not (check and call and isinstance(call.state, Finished)):
            return
        site, receiver, result = check.site, call.invocation.receiver, call.state.result
        if receiver is None and isinstance(event.result, events.ModuleView):
            self._listed_rightly.clear()
        elif isinstance(receiver, torch.nn.Module) and not meaning_of(site).runs_module:
            self._note_result(site, receiver, event, result)
            # The twin has made such a call on its own list.
            self._note_writes(site, {})
        elif isinstance(receiver, torch.optim.Optimizer | dict) or isinstance(result, torch.optim.Optimizer | dict):
            self._note_optimizer(check, receiver if isinstance(receiver, torch.optim.Optimizer) else result, event)
        elif self._lists and meaning_of(site).may_write:
            given = tensors_in(call.invocation.inputs)
            if meaning_of(site).clips_grads:
                clipped, in_optimizers = set(map(id, given)), self._in_optimizers()
                for wrong in self._lists.values():
                    wrong.judge_clipping(self._log, site, clipped, in_optimizers)
            else:
                self._note_writes(site, None, given[:1])

    def finish(self, ending: events.Ending) -> None:
        self._end_step()

    def _in_optimizers(self) -> set[int]:
        return {key for held in self._held.values() for key in held}

    def _note_result(self, site: events.Site, owner: torch.nn.Module, event: events.Return, pytorch: Any) -> None:
        if isinstance(csharp := event.result, events.Listing | dict):
            found = owner.parameters() if isinstance(csharp, dict) else tensors_in(pytorch)
            self._note_listing(site, owner, event, [each for each in found if isinstance(each, torch.nn.Parameter)])
        elif (watched := self._watched.get(id(pytorch))) and not self._goes_on_from_wrong_modules():
            watched.source = Source.EITHER

    def _goes_on_from_wrong_modules(self) -> bool:
        """Whether the program has done nothing since it got such a list but ask for parameters, as of its items."""
        goes_on = self._log.seen == self._after_wrong_modules
        self._after_wrong_modules += goes_on
        return goes_on

    def _note_listing(
        self, site: events.Site, owner: object, event: events.Return, expected: list[torch.nn.Parameter]
    ) -> None:
        suspects = [each for each in expected if notes_of(each).mislisted]
        listed = self._listed_in(event.result) if suspects else []
        # A state dict has a tied weight under each of its names, and one module can hold what another does.
        times = Counter(map(id, listed) if meaning_of(site).lists_parameters else set(map(id, listed)))
        if odd := {id(each): each for each in suspects if times[id(each)] != 1}:
            members = [each for each in (*listed, *odd.values()) if not (each.is_inference() or each.is_meta)]
            counted = {self._watch(each): times[id(each)] if id(each) in odd else 1 for each in members}
            # An update by hand goes through its list under no_grad, after the backward.
            is_update = not event.modes.grad and any(each.grad is not None for each in odd.values())
            own = StepRecord(
                written_at=site, written_from=Source.WRONG_LIST if is_update else Source.EITHER, step=self._log.step
            )
            self._lists[site, id(owner)] = WrongList(site, counted, own)
            self._after_wrong_modules = -1 if meaning_of(site).lists_parameters else self._log.seen + 1
        elif not self._goes_on_from_wrong_modules():
            self._listed_rightly.update(map(id, expected))
            for key in self._listed_rightly & self._watched.keys():
                self._watched[key].source = Source.EITHER

    def _listed_in(self, csharp: events.Value) -> list[torch.Tensor]:
        views = events.views_in(csharp)
        for view in views:
            if isinstance(view, events.ModuleView):
                views += (*view.parameters.values(), *view.children.values())
        twins = [self._twins.tensors.get(view.id) for view in views if isinstance(view, events.TensorView)]
        return [each for each in twins if isinstance(each, torch.nn.Parameter)]

    def _watch(self, twin: torch.Tensor) -> WatchedParameter:
        watched = self._watched[id(twin)] = self._watched.get(id(twin)) or WatchedParameter(twin)
        watched.source = Source.EITHER if id(twin) in self._listed_rightly else Source.WRONG_LIST
        return watched

    def _note_optimizer(self, check: CallCheck, optimizer: Any, event: events.Return) -> None:
        for argument in event.arguments:
            # Such a list reaches the twin as PyTorch's own.
            if type(argument) is events.Listing and type(returned := self._twins.objects.get(argument.id)) is Returned:
                self._given_directly.update(map(id, tensors_in(returned.pytorch)))
        if not isinstance(optimizer, torch.optim.Optimizer):
            return
        if optimizer not in self._held or meaning_of(check.site).adds_param_group:
            sources = self._held.setdefault(optimizer, {})
            groups = optimizer.param_groups[-1:] if sources else optimizer.param_groups
            for key in (id(each) for group in groups for each in group["params"]):
                watched = None if key in self._given_directly else self._watched.get(key)
                sources.setdefault(key, watched.source if watched else Source.ELSEWHERE)
            self._given_directly.clear()
            self._filled_at[optimizer] = check.site
        if check.effect is Effect.STEP and self._lists:
            made = self._filled_at.get(optimizer)
            for wrong in self._lists.values():
                if made and (made.file, made.line) == (wrong.site.file, wrong.site.line):
                    wrong.own_record = StepRecord(
                        written_at=check.site, written_from=Source.WRONG_LIST, step=self._log.step
                    )
            self._note_writes(check.site, self._held[optimizer], tensors_in(optimizer))

    def _note_writes(
        self, site: events.Site, sources: dict[int, Source] | None, targets: list[torch.Tensor] | None = None
    ) -> None:
        """Without `sources`, the program has chosen what to write. It may have written through an alias."""
        if not self._lists or self._is_in_step():
            return
        times = Counter(map(id, targets or ()))
        for key, watched in self._watched.items():
            record, has_changed = watched.record, watched.has_changed()
            if has_changed:
                record.changes[site] += times[key] or 1
            if has_changed or times[key]:
                source = watched.source if sources is None else sources.get(key, Source.ELSEWHERE)
                record.written_at, record.written_from, record.step = (
                    site,
                    max(record.written_from, source),
                    self._log.step,
                )

    def _is_in_step(self) -> bool:
        """An optimizer changes its parameters between the calls of its closure."""
        return any(check.effect is Effect.STEP for check in self._open.values())

    def _begin_backward(self, call: events.Call) -> None:
        if not self._is_in_step() and any(each.record.written_at for each in self._watched.values()):
            self._end_step()
        known = self._twins.tensors
        views = events.tensor_views_in(call.arguments[:1])
        used = graph.upstream_of(known[view.id] for view in views if view.id in known).leaves
        for key in used.keys() & self._watched.keys():
            self._watched[key].record.is_used = True

    def _end_step(self) -> None:
        in_optimizers = self._in_optimizers()
        for key, wrong in list(self._lists.items()):
            wrong.judge(self._log, in_optimizers)
            if not any(notes_of(each.twin).current_id in self._twins.tensors for each in wrong.odd):
                del self._lists[key]
        self._watched = {id(each.twin): each for wrong in self._lists.values() for each in wrong.times_listed}
        for watched in self._watched.values():
            watched.record = StepRecord()
