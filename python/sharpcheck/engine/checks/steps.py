"""Counts training steps as a user would."""

from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.model import events


class Steps:
    """Optimizers that step on the same grads, such as those of replicas, make one step. So does an update by hand."""

    def __init__(self) -> None:
        self.done = 0
        self._has_new_grads = True
        self._stepped: set[int] = set()

    def note(self, site: events.Site, event: events.Return, *, is_step: bool) -> None:
        receiver = event.arguments[0] if site.has_receiver else None
        if meaning_of(site).is_backward:
            self._has_new_grads = True
        elif is_step and receiver is not None:
            if self._has_new_grads or receiver.id in self._stepped:
                self._begin()
            self._stepped.add(receiver.id)
        elif not event.modes.grad and self.may_be_update(site, receiver) and getattr(receiver, "is_leaf", False):
            self._begin()

    def may_be_update(self, site: events.Site, receiver: events.Value) -> bool:
        """Whether a call on this tensor can be the first of a step's updates by hand."""
        has_grad = isinstance(receiver, events.TensorView) and receiver.grad is not None
        return has_grad and self._has_new_grads and meaning_of(site).is_in_place

    def begins_another(self, call: events.Call) -> bool:
        is_repeat = meaning_of(call.site).is_step and getattr(call.arguments[0], "id", None) in self._stepped
        return call.parent is None and (meaning_of(call.site).is_backward or is_repeat)

    def _begin(self) -> None:
        self.done += 1
        self._has_new_grads = False
        self._stepped.clear()
