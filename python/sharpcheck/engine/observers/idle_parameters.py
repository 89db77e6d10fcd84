"""Finds an update by hand that moves a parameter whose grad is zeros only because an optimizer has cleared it.

In PyTorch that grad is None, and the update passes the parameter over. The twins cannot show this, since they repeat
the calls that the program makes once it has seen the zeros.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch

from sharpcheck.engine.checks import values
from sharpcheck.engine.checks.comparison import Draft, snapshot
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.model import events
from sharpcheck.model.findings import Code


@dataclass(frozen=True)
class _Idle:
    twin: torch.Tensor
    before: torch.Tensor
    cleared_at: events.Site


class IdleParameters(Observer):
    def __init__(self) -> None:
        self._idle: _Idle | None = None
        """The parameter whose grad the program has read last, if that is such a grad."""

    def start(self, run_state: RunState) -> None:
        self._run_state, self._twins, self._log = run_state, run_state.twins, run_state.log

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        return self._idle is None or not meaning_of(site).may_write

    def after(self, event: events.Event) -> None:
        if type(event) is events.Return and (call := self._run_state.ended):
            if meaning_of(call.site).reads_grad and isinstance(event.arguments[0], events.TensorView):
                self._note_read(event.arguments[0])
            elif self._idle is not None and meaning_of(call.site).may_write:
                self._judge(call.site, self._idle)
            elif meaning_of(call.site).is_training:
                self._idle = None
                if meaning_of(call.site).clears_grads:
                    self._note_cleared(call.site, event.leaves)

    def _note_cleared(self, site: events.Site, leaves: list[events.TensorView]) -> None:
        """The program's own optimizer has no twin that would have dropped them."""
        for view in leaves:
            if view.grad is not None and view.id in self._twins.tensors and not view.grad.data.any():
                notes = notes_of(self._twins.tensors[view.id])
                notes.last_seen["cleared"] = (site, notes.grad_made)

    def _note_read(self, view: events.TensorView) -> None:
        twin = self._twins.tensors.get(view.id)
        if twin is None or view.grad is None:
            self._idle = None
        elif self._idle is None or self._idle.twin is not twin:
            notes = notes_of(twin)
            site, made = notes.last_seen.get("cleared", (None, None))
            site = notes.grad_cause or (site if made is notes.grad_made and not view.grad.data.any() else None)
            self._idle = _Idle(twin, twin.detach().clone(), site) if site else None

    def _judge(self, site: events.Site, idle: _Idle) -> None:
        twin, before = idle.twin, idle.before
        if twin.shape != before.shape or not (gap := values.gap_in_update(twin, before, before)):
            return
        self._idle, name = None, notes_of(twin).name or "a parameter"
        draft = Draft(Code.UPDATE, name, gap.torchsharp, "0", rule=gap.rule, at=site, cause=idle.cleared_at)
        draft.values = (snapshot(twin), snapshot(before))
        draft.message = (
            f"{site.title} changes {name} by {gap.torchsharp}, where in PyTorch it has no gradient to be updated from"
        )
        self._log.report([draft])
