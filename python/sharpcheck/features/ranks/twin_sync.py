"""Keeps the twins up with what torch.distributed does to the program's tensors. That is PyTorch's work already."""

from sharpcheck.engine.mapping.meanings import news_in
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.twins import graph
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registration import ProgramModule
from sharpcheck.engine.twins.registry import overwrite
from sharpcheck.model import events


class DistributedTwinSync(Observer):
    def start(self, run_state: RunState) -> None:
        self._twins = run_state.twins

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        return True

    def before(self, event: events.Event) -> None:
        if not isinstance(event, events.Call):
            return
        if news_in(event) == "Wrapped":
            self._twins.objects[event.arguments[0].id] = ProgramModule()
        elif news_in(event) == "Received":
            for view in events.tensor_views_in(event.arguments):
                self._take(view, event.site)

    def _take(self, view: events.TensorView, site: events.Site) -> None:
        twin = self._twins.tensors.get(view.id)
        if twin is None:
            notes_of(self._twins.adopt(view, graph.TaintedLeaves())).placed_at = site
        elif twin.shape == view.data.shape:
            overwrite(twin, view.data)
