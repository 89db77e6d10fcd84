"""Keeps backwards that overlap from waiting for each other."""

import torch

from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import Observer
from sharpcheck.model import events


class OverlappingBackwards(Observer):
    """A backward that begins while another is in a callback runs on its caller's thread, as it would on the CPU.

    It would otherwise hold the turn while it waits for autograd's thread for a GPU, which may be in that callback,
    waiting for the turn. It also tells Tap.cs that a callback on one of those threads belongs to the oldest backward.
    """

    def __init__(self) -> None:
        self._was_threaded: dict[int, bool] = {}

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        return not meaning_of(site).runs_autograd

    def after(self, event: events.Event) -> None:
        # The setting is each thread's own, and these events arrive on the thread that makes the call.
        if type(event) is events.Call and meaning_of(event.site).runs_autograd:
            overlaps = bool(self._was_threaded)
            self._was_threaded[event.id] = torch.autograd.is_multithreading_enabled()
            if overlaps:
                torch.autograd.set_multithreading_enabled(False)
        elif type(event) is events.Return and event.call in self._was_threaded:
            torch.autograd.set_multithreading_enabled(self._was_threaded.pop(event.call))
