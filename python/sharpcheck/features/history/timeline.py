"""Folds changes of device into a bounded list of moments. A loop that goes round the same ones adds none."""

from dataclasses import dataclass, field
from typing import TypeAlias

from sharpcheck.model.history import GRAD, ITSELF, Moment, Row, SourceCall, TensorSlot

_FIRST, _NOTABLE, _LAST = 24, 16, 12
_MOST_OPEN = 16
_MOST_DEVICES = 255

Changes: TypeAlias = dict[Row, str | None]


@dataclass
class _PendingMoment:
    """A moment that further calls of its step may join."""

    first: SourceCall
    only_adds: bool
    threw: bool = False
    differs: bool = False
    calls: set[SourceCall] = field(default_factory=set)
    slots: set[TensorSlot] = field(default_factory=set)
    changes: Changes = field(default_factory=dict)


class Timeline:
    def __init__(self) -> None:
        self.rows: dict[Row, int] = {}
        self.devices: list[str] = []
        self.moments: list[Moment] = []
        self._now = bytearray()
        self._strays: set[int] = set()
        self._notable: list[Moment] = []
        self._open: list[_PendingMoment] = []
        self._step: int | None = None

    def add(self, call: SourceCall, step: int | None, changes: Changes, threw: bool, differs: bool) -> None:
        if step != self._step or len(self._open) >= _MOST_OPEN:
            self.close()
        self._step = step
        only_adds = not (threw or differs) and all(row.part == ITSELF and row not in self.rows for row in changes)
        slots = {row.slot for row in changes}
        moment = None if threw or differs else self._to_join(call, slots, only_adds)
        if moment is None:
            self._open.append(moment := _PendingMoment(call, only_adds, threw, differs))
        moment.calls.add(call)
        moment.slots |= slots
        moment.changes |= changes
        for row in changes:
            if row not in self.rows:
                self.rows[row] = len(self._now)
                self._now.append(0)

    def close(self) -> None:
        for each in self._open:
            for row, device in each.changes.items():
                self._place(row, device)
            has_new_strays = sum(map(self._goes_astray, each.slots)) > 0
            title = each.first.title + " \N{HORIZONTAL ELLIPSIS}" * (len(each.calls) > 1)
            devices = bytes(self._now).rstrip(b"\0")
            moment = Moment(each.first._replace(title=title), self._step, devices, each.threw, each.differs)
            self._keep(moment, is_notable=has_new_strays or each.threw or each.differs)
        self._open.clear()

    def _to_join(self, call: SourceCall, slots: set[TensorSlot], only_adds: bool) -> _PendingMoment | None:
        """The layers of a model that is being made share a moment, as do the passes of a loop over replicas or parts.

        What happens to each tensor stays in order.
        """
        for moment in reversed(self._open):
            if moment.threw or not moment.slots.isdisjoint(slots):
                return None
            if call in moment.calls or (only_adds and moment.only_adds and moment is self._open[-1]):
                return moment
            if moment.differs:
                return None
        return None

    def _place(self, row: Row, device: str | None) -> None:
        if device is not None and device not in self.devices and len(self.devices) < _MOST_DEVICES:
            self.devices.append(device)
        self._now[self.rows[row]] = self.devices.index(device) + 1 if device in self.devices else 0

    def _goes_astray(self, slot: TensorSlot) -> bool:
        parameter, grad = self.rows.get(Row(slot, ITSELF)), self.rows.get(Row(slot, GRAD))
        if parameter is None or grad is None:
            return False
        was_astray = grad in self._strays
        if self._now[grad] in (0, self._now[parameter]):
            self._strays.discard(grad)
            return False
        self._strays.add(grad)
        return not was_astray

    def _keep(self, moment: Moment, is_notable: bool) -> None:
        moments = self.moments
        for known in moments:
            if (known.call, known.threw, known.devices) == (moment.call, moment.threw, moment.devices):
                known.times += 1
                known.last_step = moment.step
                known.differs |= moment.differs
                return
        moments.append(moment)
        if is_notable and len(moments) > _FIRST and len(self._notable) < _NOTABLE:
            self._notable.append(moment)
        if len(moments) > _FIRST + len(self._notable) + _LAST:
            dropped = next(at for at in range(_FIRST, len(moments)) if moments[at] not in self._notable)
            del moments[dropped]
            moments[dropped].follows_gap = True
