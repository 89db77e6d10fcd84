"""Follows a state dict's entries where the source cannot, as through a helper or a collection.

Such an entry is the parameter itself, so only the order of the calls can tell. The first tensor that is made of a
parameter after `state_dict()`, before the program has got it in another way or has run a module, is probably made of
the entry. A clone is taken to be. A grad that passes through anything else cannot be vouched for.
"""

from __future__ import annotations

from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.twins import graph
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.model import events

_MOVE_ON = frozenset(("call", "forward", "backward", "step", "load_state_dict", "save_state_dict"))


class HandedOut(Observer):
    def __init__(self) -> None:
        self._call: events.Call | None = None

    def start(self, run_state: RunState) -> None:
        self._twins, self._log = run_state.twins, run_state.log

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        handed_out = self._twins.handed_out
        return not handed_out or (site.name not in _MOVE_ON and handed_out.isdisjoint([each.id for each in tensors]))

    def after(self, event: events.Event) -> None:
        if type(event) is events.Call:
            self._call = event
            if event.site.name in _MOVE_ON:
                self._twins.handed_out.clear()
        elif type(event) is events.Return and (call := self._call) and call.id == event.call:
            self._call = None
            if meaning_of(call.site).gives_state_dict:
                self._twins.handed_out.update(
                    each.id for each in events.tensor_views_in(event.result) if each.requires_grad
                )
            elif self._twins.handed_out and (made := events.tensor_views_in(event.result)):
                self._use(call, made)

    def _use(self, call: events.Call, made: list[events.TensorView]) -> None:
        twins = self._twins
        given = twins.handed_out.intersection(each.id for each in events.tensor_views_in(call.arguments))
        twins.handed_out.difference_update(given, (each.id for each in made))
        tracked = [
            twin for each in made if (twin := twins.tensors.get(each.id)) is not None and not graph.is_leaf(twin)
        ]
        # The program gets one that is in a field of its own with no call, at any time.
        given = {each for each in given if notes_of(twins.tensors[each]).assigned_at is None}
        if given and tracked and not call.site.saved:
            reason = "it may be given a state dict's entry, which PyTorch would have detached"
            self._log.list_unchecked(call.site, reason, essential=False)
            for twin in tracked:
                graph.taint(twin, graph.upstream_of(twins.tensors[each] for each in given))
