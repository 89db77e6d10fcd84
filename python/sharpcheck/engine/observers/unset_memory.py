"""Makes a call repeatable in which libtorch reads memory that it has not set."""

from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import Observer
from sharpcheck.model import events
from sharpcheck.system import libraries


class UnsetMemory(Observer):
    """`lstsq` hands LAPACK's gelsy its pivots unset, and gelsy reads them: all but zeros pin a column.

    The rank of a deficient matrix then depends on what the memory last held (pytorch/pytorch#187411). So new memory is
    filled with zeros while the two sides make that call. At other times that would be slow, and could hide a fault.
    """

    def __init__(self) -> None:
        self._call: int | None = None

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        return not meaning_of(site).reads_unset_memory

    def before(self, event: events.Event) -> None:
        if type(event) is events.Call and meaning_of(event.site).reads_unset_memory:
            self._call = event.id
            libraries.zero_new_tensors(True)

    def after(self, event: events.Event) -> None:
        if type(event) is events.Return and event.call == self._call:
            libraries.zero_new_tensors(False)
