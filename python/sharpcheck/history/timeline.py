"""Folds changes of device into a bounded list of moments. A loop that goes round the same ones adds none."""

from dataclasses import replace

from sharpcheck.history.model import GRAD, ITSELF, Call, Moment, Row

_FIRST, _NOTABLE, _LAST = 24, 16, 12
_MOST_DEVICES = 255

type Changes = dict[Row, str | None]


class Timeline:
    def __init__(self) -> None:
        self.rows: dict[Row, int] = {}
        self.devices: list[str] = []
        self._now = bytearray()
        self._strays: set[int] = set()
        self._moments: list[Moment] = []
        self._notable: list[Moment] = []
        self._open: Moment | None = None
        self._touched: set[Row] = set()
        self._only_adds = self._is_notable = False

    def add(self, call: Call, step: int | None, changes: Changes, threw: bool, differs: bool) -> None:
        """The layers of a model that is being made share a moment, as do the passes of a loop over its parts."""
        only_adds = not (threw or differs) and all(row.part == ITSELF and row not in self.rows for row in changes)
        moment = self._open
        goes_on = moment is not None and (moment.call, moment.step, moment.threw) == (call, step, threw)
        if not ((only_adds and self._only_adds) or (goes_on and changes and self._touched.isdisjoint(changes))):
            self.close()
            self._only_adds = True
        self._only_adds &= only_adds
        self._touched.update(changes)
        differs |= self._open is not None and self._open.differs
        self._open = Moment(call, step, b"", threw, differs, last_step=step)
        for row, device in changes.items():
            self._place(row, device)
        strays = len(self._strays)
        for slot in {row.slot for row in changes}:
            self._note_stray(self.rows.get(Row(slot, ITSELF)), self.rows.get(Row(slot, GRAD)))
        self._is_notable |= threw or differs or len(self._strays) > strays

    def close(self) -> None:
        if self._open is not None:
            self._keep(replace(self._open, devices=bytes(self._now).rstrip(b"\0")))
        self._open, self._is_notable, self._only_adds = None, False, False
        self._touched.clear()

    @property
    def moments(self) -> tuple[Moment, ...]:
        return tuple(self._moments)

    def _place(self, row: Row, device: str | None) -> None:
        if row not in self.rows:
            self.rows[row] = len(self._now)
            self._now.append(0)
        if device is not None and device not in self.devices and len(self.devices) < _MOST_DEVICES:
            self.devices.append(device)
        self._now[self.rows[row]] = self.devices.index(device) + 1 if device in self.devices else 0

    def _note_stray(self, parameter: int | None, grad: int | None) -> None:
        if parameter is None or grad is None:
            return
        if self._now[grad] not in (0, self._now[parameter]):
            self._strays.add(grad)
        else:
            self._strays.discard(grad)

    def _keep(self, moment: Moment) -> None:
        moments = self._moments
        for known in moments:
            if (known.call, known.threw, known.devices) == (moment.call, moment.threw, moment.devices):
                known.times += 1
                known.last_step = moment.step
                known.differs |= moment.differs
                return
        moments.append(moment)
        if self._is_notable and len(moments) > _FIRST and len(self._notable) < _NOTABLE:
            self._notable.append(moment)
        if len(moments) > _FIRST + len(self._notable) + _LAST:
            dropped = next(at for at in range(_FIRST, len(moments)) if moments[at] not in self._notable)
            del moments[dropped]
            moments[dropped].follows_gap = True
