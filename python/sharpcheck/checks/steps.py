"""Counts training steps as a user would."""

from sharpcheck import events


class Steps:
    """Optimizers that step on the same grads, such as those of replicas, make one step. So does an update by hand."""

    def __init__(self) -> None:
        self.done = 0
        self._has_new_grads = True
        self._stepped: set[int] = set()

    def note(self, site: events.Site, event: events.Return, *, is_step: bool) -> None:
        receiver = event.arguments[0] if site.has_receiver else None
        if site.name == "backward":
            self._has_new_grads = True
        elif is_step and receiver is not None:
            if self._has_new_grads or receiver.id in self._stepped:
                self._begin()
            self._stepped.add(receiver.id)
        elif self._has_new_grads and site.name.endswith("_") and not event.modes.grad and _is_trained(receiver):
            self._begin()

    def begins_another(self, call: events.Call) -> bool:
        is_repeat = call.site.name == "step" and getattr(call.arguments[0], "id", None) in self._stepped
        return call.parent is None and (call.site.name == "backward" or is_repeat)

    def _begin(self) -> None:
        self.done += 1
        self._has_new_grads = False
        self._stepped.clear()


def _is_trained(value: events.Value) -> bool:
    return isinstance(value, events.TensorView) and value.is_leaf and value.grad is not None
