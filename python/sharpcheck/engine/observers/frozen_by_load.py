"""Follows parameters that a load has frozen, where PyTorch's leaves `requires_grad` alone.

That changes nothing in a prediction, so the twins are frozen too. It is an error once the program would notice.
"""

from dataclasses import dataclass

import torch

from sharpcheck.engine.checks.comparison import Draft, Topic
from sharpcheck.engine.mapping import Effect
from sharpcheck.engine.mapping.meanings import is_pybridge, meaning_of
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import tensors_in
from sharpcheck.model import events
from sharpcheck.model.findings import Code


@dataclass(frozen=True)
class _Frozen:
    site: events.Site
    name: str


class FrozenByLoad(Observer):
    def __init__(self) -> None:
        self._frozen: dict[int, _Frozen] = {}
        """By the id() of the twin's notes. Those hold the entry too, since an id can be used again."""
        self._has_run_backward = False

    def start(self, run_state: RunState) -> None:
        self._run_state, self._twins = run_state, run_state.twins

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        return not (self._frozen and meaning_of(site).is_about_requires_grad)

    def before(self, event: events.Event) -> None:
        check = self._run_state.open.get(event.call) if type(event) is events.Return else None
        if check is None or not isinstance(event, events.Return) or not event.arguments:
            return
        site, first = check.site, event.arguments[0]
        if is_pybridge(site) and meaning_of(site).loads_weights and isinstance(first, events.ModuleView):
            self._freeze(site, first)
        elif self._frozen:
            self._follow(site, check.effect, event)

    def _freeze(self, site: events.Site, root: events.ModuleView) -> None:
        for prefix, module in events.modules_in(root):
            for name, view in module.parameters.items():
                twin = self._twins.tensors.get(getattr(view, "id", 0))
                if isinstance(view, events.TensorView) and twin is not None and twin.requires_grad > view.requires_grad:
                    notes = notes_of(twin.requires_grad_(False))
                    self._frozen[id(notes)] = notes.last_seen["frozen"] = _Frozen(site, prefix + name)

    def _follow(self, site: events.Site, effect: Effect, event: events.Return) -> None:
        meaning, first = meaning_of(site), event.arguments[0]
        known = self._twins.tensors if isinstance(first, events.TensorView) else self._twins.objects
        given = known.get(getattr(first, "id", 0))
        self._has_run_backward |= meaning.runs_autograd
        if meaning.is_about_requires_grad and meaning.may_write:
            self._take(tensors_in(given))
        elif effect is Effect.STEP:
            self._report(self._take(tensors_in(given)), f"{site.title} does not train", site)
        elif meaning.is_about_requires_grad or (meaning.reads_grad and self._has_run_backward):
            self._report(self._take(tensors_in(given), with_others=True), "the program looks at", site)
        elif meaning.runs_autograd and event.error is not None and "require grad" in event.error.message:
            optimizers = [each for each in self._twins.objects.values() if isinstance(each, torch.optim.Optimizer)]
            frozen = self._take(tensors_in(optimizers)) or list(self._frozen.values())
            self._report(frozen, f"{site.title} throws, with no gradient for", site)

    def _take(self, twins: list[torch.Tensor], with_others: bool = False) -> list[_Frozen]:
        """Stops following these, and with them the others of their loads if that is asked for."""
        notes = [notes_of(each) for each in twins]
        taken = [
            self._frozen.pop(id(each)) for each in notes if "frozen" in each.last_seen and id(each) in self._frozen
        ]
        sites = {each.site for each in taken if with_others}
        return taken + [self._frozen.pop(key) for key, each in list(self._frozen.items()) if each.site in sites]

    def _report(self, frozen: list[_Frozen], effect: str, seen_at: events.Site) -> None:
        for site in dict.fromkeys(each.site for each in frozen):
            texts = ("requires_grad=False", "requires_grad=True")
            names = [each.name for each in frozen if each.site is site]
            drafts = [Draft(Code.AUTOGRAD, name, *texts, at=site, topic=Topic.REQUIRES_GRAD) for name in names]
            what, them = (names[0], "it") if len(names) == 1 else (f"{len(names)} parameters", "them")
            drafts[0].message = f"{site.title} freezes {what}, and PyTorch does not"
            drafts[0].notes = (f"At {seen_at.line_from(site)}, {effect} {them}.",)
            self._run_state.log.report(drafts)
