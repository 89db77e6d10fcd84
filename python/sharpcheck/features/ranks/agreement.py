"""Checks that the ranks train as one model: each gets the mean of all their gradients, and their weights stay equal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.checks.tensors import is_superseded
from sharpcheck.engine.mapping.meanings import meaning_of, news_in
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.twins import graph
from sharpcheck.engine.twins.registry import overwrite, set_grad
from sharpcheck.features.ranks import collectives, differences
from sharpcheck.features.ranks.group import Group
from sharpcheck.features.ranks.service import DistributedService
from sharpcheck.features.ranks.watched import WatchedParameter, arithmetic_of, digest, note_write
from sharpcheck.features.replicas.settings import Setting
from sharpcheck.model import events

Notes: TypeAlias = list[list[dict[str, Any]]]
"""For each parameter, what each rank says of it."""


@dataclass(eq=False)
class _Model:
    id: int
    site: events.Site
    parameters: list[WatchedParameter]
    will_average: bool = False
    has_diverged: bool = False
    last_backward: events.Site | None = None
    last_step: int | None = None
    local_backward: events.Site | None = None
    """One that has not averaged, since the last that has."""
    has_stepped_alone: bool = False


class Agreement(Observer):
    def __init__(self, group: Group, service: DistributedService, settings: Callable[[], dict[int, Setting]]) -> None:
        """`settings` gives those of the latest step, by the id() of each twin."""
        self._group, self._service, self._settings = group, service, settings
        self._models: dict[int, _Model] = {}
        self._calls: dict[int, events.Site] = {}
        self._reached: dict[int, graph.TaintedLeaves] = {}
        self.averaged: list[torch.Tensor] = []
        """The twins whose gradients the latest event has averaged."""

    @property
    def has_diverged(self) -> bool:
        return any(each.has_diverged for each in self._models.values())

    def start(self, run_state: RunState) -> None:
        self._run_state = run_state

    def before(self, event: events.Event) -> None:
        self.averaged = []
        if isinstance(event, events.Call):
            self._calls[event.id] = event.site
            if meaning_of(event.site).is_backward and self._models:
                known = self._run_state.twins.tensors
                roots = events.tensor_views_in(event.arguments[:1])
                self._reached[event.id] = graph.upstream_of(known[each.id] for each in roots if each.id in known)
        elif isinstance(event, events.Return) and (reached := self._reached.pop(event.call, None)) is not None:
            for model in self._models.values():
                if not any(each.twin in reached for each in model.parameters):
                    continue
                if model.will_average:
                    self._after_backward(model, event, reached)
                else:
                    model.local_backward = self._calls[event.call]

    def after(self, event: events.Event) -> None:
        if isinstance(event, events.Return):
            self._note_writes(self._calls.pop(event.call))
        elif isinstance(event, events.Call) and (news := news_in(event)):
            if news == "Wrapped":
                self._watch(event.site, *event.arguments[1:])
            elif news == "Forwarded":
                self._models[event.arguments[0]].will_average |= event.arguments[1] and event.modes.grad

    def finish(self, ending: events.Ending) -> None:
        if ending.exception is not None or ending.exit_code:
            return
        models = {str(key): each for key, each in self._models.items() if not each.has_diverged}
        everyone = self._group.leave({key: self._weights_of(model) for key, model in models.items()})
        for key, model in models.items():
            if everyone is not None and all(key in each for each in everyone):
                self._check_end(model, _by_parameter([each[key] for each in everyone]))
            elif model.last_backward:
                self._give_up(model, "the ranks did not all end with this model, so its last update was not compared")

    def _check_end(self, model: _Model, notes: Notes) -> None:
        """After training, one rank may well load or convert its model alone. So only updates count here."""
        updates = [{each["writes"][0][1] if each["writes"] else None for each in by_rank} for by_rank in notes]
        if model.local_backward and all(each["has_stepped_alone"] for by_rank in notes for each in by_rank):
            noticed = model.local_backward
        elif model.last_backward and any(len(digests) > 1 for digests in updates):
            noticed = model.last_backward
        else:
            return
        if self._are_alike(model, notes):
            self._check_weights(model, notes, noticed)

    def _are_alike(self, model: _Model, notes: Notes) -> bool:
        """Only tensors of one shape and dtype can be gathered."""
        if is_unlike := any(_differ(by_rank, "form") for by_rank in notes):
            self._give_up(model, "the ranks' parameters have come to differ in shape or dtype, and were not compared")
        return not is_unlike

    def _give_up(self, model: _Model, reason: str) -> None:
        self._run_state.log.list_unchecked(model.site, reason, essential=True)

    def _watch(self, site: events.Site, identity: int, named: dict[str, events.TensorView]) -> None:
        watched: dict[int, WatchedParameter] = {}
        for index, (name, view) in enumerate(named.items()):
            if view.id not in watched:
                watched[view.id] = WatchedParameter(name, self._run_state.twins.tensor(view), index)
        self._models[identity] = _Model(identity, site, list(watched.values()))
        self._run_state.wants_all_leaves = True

    def _note_writes(self, site: events.Site) -> None:
        for model in self._models.values():
            # A model whose wrapper has been disposed is kept, since its last update is compared at the end.
            wrapper = self._service.wrappers.get(model.id)
            for each in model.parameters if wrapper or not any(each.writes for each in model.parameters) else ():
                if is_written := each.is_written():
                    note_write(each.writes, site, each.twin)
                    model.has_stepped_alone |= model.local_backward is not None
                if not wrapper or each.unhooked_at is not None:
                    continue
                if each.is_replaced() or (is_written and not wrapper.is_hooked(each.index)):
                    each.unhooked_at = site

    def _after_backward(self, model: _Model, event: events.Return, reached: graph.TaintedLeaves) -> None:
        """Both sides have made the call. The twins' gradients are still this rank's own."""
        site = self._calls[event.call]
        model.will_average = False
        if event.error is not None:
            self._run_state.open[event.call].abandon(
                "it threw while DistributedDataParallel was averaging its gradients", unless_raised=True
            )
            return
        known = self._run_state.twins.tensors
        pairs = [(leaf, known[leaf.id]) for leaf in event.leaves if leaf.id in known]
        found = {id(twin): leaf.grad.data for leaf, twin in pairs if leaf.grad and not is_superseded(leaf, twin)}
        grads = [found.get(id(each.twin)) for each in model.parameters]
        own = self._weights_of(model)
        for note, each, grad in zip(own, model.parameters, grads, strict=True):
            note["grad"] = digest(grad) if grad is not None and grad.any() else None
            note["has_grad"] = each.twin.grad is not None
            note["is_idle"] = each.twin.requires_grad and each.twin not in reached
            note["unhooked"] = each.unhooked_at
        with self._group.meeting(f"the end of a backward through wrapped model {model.id}", own) as everyone:
            notes = _by_parameter(everyone)
            if self._are_alike(model, notes):
                self._check_weights(model, notes, site)
                self._check_grads(model, notes, grads, site)
        self.averaged += (each.twin for each in model.parameters)
        model.last_backward, model.last_step = site, self._run_state.log.step
        model.local_backward, model.has_stepped_alone = None, False
        for each in model.parameters:
            each.writes.clear()

    def _check_weights(self, model: _Model, notes: Notes, noticed: events.Site) -> None:
        found = {
            at: difference
            for at, each in enumerate(model.parameters)
            if _differ(notes[at], "weight") and not model.has_diverged
            if (difference := differences.difference_in(each.name, each.twin, _may_round(notes[at])))
        }
        if found:
            writes = {rank: each["writes"] for rank, each in enumerate(notes[min(found)])}
            settings = {rank: each["setting"] for rank, each in enumerate(notes[min(found)])}
            drafts = differences.for_weights(list(found.values()), writes, settings, noticed, model.last_step)
            self._report(model, drafts)

    def _check_grads(self, model: _Model, notes: Notes, grads: list[torch.Tensor | None], site: events.Site) -> None:
        """Where the ranks agree, each twin gets the mean of the twins' gradients, for the call's own check."""
        found = []
        for each, by_rank, grad in zip(model.parameters, notes, grads, strict=True):
            twin, difference = each.twin, None
            if _differ(by_rank, "grad"):
                dense = torch.zeros_like(twin) if grad is None else grad.to(twin.device, twin.dtype)
                difference = differences.difference_in(f"{each.name}.grad", dense, _may_round(by_rank))
            if difference is not None:
                found.append(difference)
                _give_grad(twin, grad)
            elif any(rank["has_grad"] for rank in by_rank):
                mean = torch.zeros_like(twin) if twin.grad is None else twin.grad.detach().clone()
                collectives.all_reduce(mean, "Average")
                _give_grad(twin, mean)
        if found and not model.has_diverged:
            named = [(each.name, rank) for each, note in zip(model.parameters, notes, strict=True) for rank in note]
            unhooked = next(((name, rank["unhooked"]) for name, rank in named if rank["unhooked"]), None)
            idle = next((name for name, rank in named if rank["is_idle"]), None)
            self._report(model, differences.for_grads(found, unhooked, idle, site))

    def _report(self, model: _Model, drafts: list[Draft]) -> None:
        model.has_diverged = True
        self._run_state.log.report(drafts)

    def _weights_of(self, model: _Model) -> list[dict[str, Any]]:
        settings = self._settings()
        return [
            {
                "weight": digest(each.twin),
                "form": collectives.describe(each.twin),
                "arithmetic": arithmetic_of(each.twin),
                "writes": each.writes,
                "setting": settings.get(id(each.twin), Setting()),
                "has_stepped_alone": model.has_stepped_alone,
            }
            for each in model.parameters
        ]


def _by_parameter(by_rank: list[list[dict[str, Any]]]) -> Notes:
    return [list(by_rank) for by_rank in zip(*by_rank, strict=True)]


def _differ(by_rank: list[dict[str, Any]], key: str) -> bool:
    return len({rank[key] for rank in by_rank}) > 1


def _may_round(by_rank: list[dict[str, Any]]) -> bool:
    """Only unlike machines round differently, and that is no excuse where the ranks have made other calls."""
    calls = {tuple(site for site, _ in rank["writes"]) for rank in by_rank}
    return _differ(by_rank, "arithmetic") and len(calls) == 1


def _give_grad(twin: torch.Tensor, grad: torch.Tensor | None) -> None:
    if grad is not None and twin.grad is not None and twin.grad.shape == grad.shape:
        overwrite(twin.grad, grad)
    else:
        set_grad(twin, None if grad is None else grad.clone())
