"""Chooses the twins that share their C# tensors' memory: large weights, until they turn out to be written often."""

from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.twins import kernels, sharing
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.model import events

# A weight may be made, initialised twice, scaled and loaded. Each write to a shared one costs a copy.
_MOST_TIMES = 6
_TIMES = "times shared"


class FrozenWeights(Observer):
    def start(self, run_state: RunState) -> None:
        self._run_state, self._twins = run_state, run_state.twins

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        return not (tensors and meaning_of(site).may_write and self._may_share(tensors[0], is_known=True))

    def after(self, event: events.Event) -> None:
        if type(event) is not events.Return or (call := self._run_state.ended) is None or self._twins.accumulating:
            return
        meaning = meaning_of(call.site)
        if meaning.keeps_structure or meaning.is_training:
            return
        given = events.tensor_views_in(event.arguments)
        for view in given[:1] if meaning.may_write else ():
            self._share(view, is_known=True)
        for root in events.views_in([event.result, event.arguments[:1]]):
            if isinstance(root, events.ModuleView):
                for _, module in events.modules_in(root):
                    for held in events.tensor_views_in([module.parameters, module.buffers]):
                        self._share(held)
        for view in events.tensor_views_in(event.result):
            if view.is_parameter or sharing.may_be_weight(view, given):
                self._share(view)

    def _may_share(self, view: events.TensorView, is_known: bool) -> bool:
        """With `is_known`, only if it has been shared before."""
        if not sharing.is_large(view.data) or (twin := self._twins.tensors.get(view.id)) is None:
            return False
        # The program may hold the address of memory that it has been given, and a copy would move.
        if view.storage in self._twins.exposed or view.grad is not None or notes_of(twin).grad_made is not None:
            return False
        times: int = notes_of(twin).last_seen.get(_TIMES, 0)
        return is_known <= times < _MOST_TIMES

    def _share(self, view: events.TensorView, is_known: bool = False) -> None:
        if not self._may_share(view, is_known):
            return
        twin = self._twins.tensors[view.id]
        is_new = not (sharing.is_large(twin) and sharing.is_shared(twin) and sharing.is_shared(view.data))
        if kernels.current.share(view.data, twin, False):
            last_seen = notes_of(twin).last_seen
            last_seen[_TIMES] = last_seen.get(_TIMES, 0) + is_new or 1
