"""The short way through for most calls: an op or a layer on tensors and numbers, which leaves both sides the same.

It decides nothing else. At the least doubt the call, with the twin's call that has been made, goes on to a CallCheck.
"""

from collections.abc import Sequence
from typing import Any

import torch

from sharpcheck.engine.checks import modules
from sharpcheck.engine.checks.streams import Streams
from sharpcheck.engine.checks.tensors import is_settled
from sharpcheck.engine.mapping import TABLE, Rule
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.mapping.twin_call import TwinCall
from sharpcheck.engine.observers.observer import Observer
from sharpcheck.engine.twins import graph, kernels, sharing
from sharpcheck.engine.twins.coroutine import Finished
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import PLAIN_TYPES, Twins
from sharpcheck.engine.twins.twin_globals import TwinGlobals
from sharpcheck.model import events
from sharpcheck.model.events import TensorView

_WITHOUT_TENSORS = PLAIN_TYPES | {events.Choice, events.Numbers}
_UNKNOWN = Rule(lambda _: None)
_is_alias_of = torch._C._is_alias_of  # type: ignore[attr-defined]


class PlainCalls:
    def __init__(
        self, twins: Twins, twin_globals: TwinGlobals, streams: Streams, observers: Sequence[Observer]
    ) -> None:
        self._twins, self._twin_globals, self._streams = twins, twin_globals, streams
        self._observers = observers
        self._rules: dict[events.Site, Rule | None] = {}

    def start(self, call: events.Call) -> TwinCall | None:
        """None if the call is not of this kind."""
        site, twins, arguments = call.site, self._twins, call.arguments
        module = arguments[0] if site.receiver_type and type(arguments[0]) is events.ModuleView else None
        if module is not None and not (meaning_of(site).runs_module and modules.is_ready(site, module, twins)):
            return None
        if (rule := self._rules.get(site, _UNKNOWN)) is _UNKNOWN:
            rule = self._rules[site] = _rule_for(site, module, twins)
        views: list[TensorView] = []
        if rule is None or not _gather(arguments[1:] if module else arguments, views):
            return None
        known = self._twins.tensors
        for view in views:
            if view.id not in known:
                return None
        if not self.can_be_missed(site, views):
            return None
        try:
            invocation = Invocation(call, self._twins, self._twin_globals)
        except Unmapped:
            return None
        if module is not None:
            # A hook or an override comes only with a call that ends the module's being settled.
            notes = notes_of(invocation.receiver)
            if notes.runs_alone is not notes.settled[None]:
                if rule.calls_back(invocation):
                    return None
                notes.runs_alone = notes.settled[None]
        self._twin_globals.watch_lazily(invocation.devices)
        return TwinCall(rule, invocation, is_inline=True, may_defer=True)

    def can_be_missed(self, site: events.Site, given: list[TensorView]) -> bool:
        return all(observer.can_miss(site, given) for observer in self._observers)

    def rule_at(self, site: events.Site) -> Rule:
        """Of a site at which a call has been started."""
        rule = self._rules[site]
        assert rule is not None
        return rule

    def settle(self, twin_call: TwinCall, event: events.Return) -> bool:
        """Whether the call agrees, and has been dealt with. If not, nothing has been changed."""
        state, twins = twin_call.state, self._twins
        if type(state) is not Finished or event.error or twin_call.invocation.different_defaults:
            return False
        if event.modes is not twin_call.invocation.modes or event.settings or twin_call.is_drawn_otherwise:
            return False
        site, arguments = twin_call.invocation.site, event.arguments
        views: list[TensorView] = []
        held: Sequence[TensorView] = ()
        if site.receiver_type:
            module, *arguments = arguments
            if not modules.is_settled(site, module, twins):
                return False
            held = module.tensors
        if not _gather(arguments, views) or not self._streams.are_in_step(twin_call):
            return False
        for view in views:
            twin = twins.tensors.get(view.id)
            if twin is None or (notes := notes_of(twin)).standing or not is_settled(view, twin, notes, twins):
                return False
        result = event.result
        if type(result) is TensorView:
            return self._settle_tensor(result, state.result, views, held, site)
        return is_same_value(result, state.result)

    def _settle_tensor(
        self, result: TensorView, twin: Any, given: list[TensorView], held: Sequence[TensorView], site: events.Site
    ) -> bool:
        known = self._twins.tensors
        if result.id in known:
            return known[result.id] is twin and any(view.id == result.id for view in given)
        if result.is_parameter or not isinstance(twin, torch.Tensor):
            return False
        if not held and sharing.may_be_weight(result, given):
            return False
        if result.requires_grad and result.is_leaf != graph.is_leaf(twin):
            return False
        if not kernels.current.agrees(result.id, result.data, result.requires_grad, twin):
            return False
        for view in given:
            if (view.storage == result.storage) != _is_alias_of(twin, known[view.id]):
                return False
        device = twin.get_device()
        beside = next((known[view.id] for view in (*held, *given) if view.data.get_device() == device), None)
        known[result.id] = twin
        if (notes := notes_of(twin)).placed_at is None:
            notes.placed_at = site if beside is None else notes_of(beside).placed_at or site
        return True


def is_same_value(result: events.Value, twin: Any) -> bool:
    """For a result that is no tensor."""
    if type(result) is events.Numbers:
        return type(twin) in (torch.Size, tuple) and result.data.tolist() == list(twin)
    return type(result) is type(twin) and type(result) in PLAIN_TYPES and result == twin


def _rule_for(site: events.Site, module: events.ModuleView | None, twins: Twins) -> Rule | None:
    if site.saved or site.zero_is_dtype or site.kind not in ("static", "virtual", "direct"):
        return None
    if not site.type.startswith("TorchSharp.") or (site.receiver_type and not (module and site.has_receiver)):
        return None
    try:
        rule = TABLE.find(site, module, module and twins.objects[module.id])
    except Unmapped:
        return None
    return rule if rule.only_computes and (module or rule.calls_back_only_delegates) else None


def _gather(values: list[events.Value], views: list[TensorView]) -> bool:
    """Adds the tensors to `views`. False if there is anything but tensors and plain values."""
    for value in values:
        kind = type(value)
        if kind is TensorView:
            views.append(value)
        elif kind not in _WITHOUT_TENSORS and not (kind is list and _gather(value, views)):
            return False
    return True
