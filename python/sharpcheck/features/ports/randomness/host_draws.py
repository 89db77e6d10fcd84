"""Gives the original the port's random numbers, where either draws without torch.

Only the draws are handed over. Each program makes its own data of them, and that is compared.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy

from sharpcheck.features.ports.messages import UncertainDraw
from sharpcheck.features.ports.randomness import normals, shuffles, torch_draws
from sharpcheck.features.ports.recording import draws
from sharpcheck.features.ports.records import Array, HostDraws, Location, RecordedStep, TorchDraw

_NUMBER, _LOW, _HIGH, _VALUE = range(4)
_MOST_LEFT_OVER = 1 << 22
_ENOUGH = 16


class HostDrawReader:
    """Reads what `HostDraws.cs` writes, in the port's process."""

    def __init__(self, folder: Path) -> None:
        (folder / "draws").touch()
        self._draws, self._folder = (folder / "draws").open("rb"), folder
        self._sources: list[tuple[str, bool, Location]] = []
        self._part = b""
        self.count = 0

    def read(self, in_training: bool) -> Iterator[HostDraws]:
        if not (new := self._draws.read()):
            return
        data = self._part + new
        whole = len(data) - len(data) % 32
        rows, self._part = numpy.frombuffer(data[:whole]).reshape(-1, 4).copy(), data[whole:]
        sources = rows[:, _NUMBER].astype(int)
        rows[:, _NUMBER] = self.count + numpy.arange(len(rows))
        self.count += len(rows)
        for source in dict.fromkeys(sources.tolist()):
            if source >= len(self._sources):
                entries = (
                    each.split(" ", 4)
                    for each in (self._folder / "sources").read_text(encoding="utf-8").split("\0")[:-1]
                )
                self._sources = [
                    (kind, "+" in at, Location(file, int(line), int(column)))
                    for kind, at, line, column, file in entries
                ]
            kind, is_added_to, place = self._sources[source]
            yield HostDraws(source, kind, is_added_to, place, in_training, rows[sources == source])


@dataclass(frozen=True)
class DrawRequest:
    """A call of the original's that draws."""

    site: Hashable
    place: Location | None
    in_training: bool
    is_loader: bool = False


class HostDrawSupply:
    """The port's draws that the original has not taken yet. A method gives None where the port has none that fit."""

    def __init__(self, supply: torch_draws.TorchDrawSupply, ask_order: Callable[[int], list[int]]) -> None:
        """`ask_order` gives the rows of an epoch of the port's loader."""
        self._supply, self._ask_order = supply, ask_order
        self._streams: dict[tuple[int, bool], HostDraws] = {}
        self._lent: dict[int, HostDraws] = {}
        self._bound: dict[Hashable, HostDraws] = {}
        self._orders: dict[int, Array] = {}
        self._arrays: list[Array] = []
        self._of_weights: list[TorchDraw] = []
        self._formula = 0
        self._batches: list[tuple[list[int], Location]] = []
        self._lacked: set[tuple[str, int]] = set()
        self.uncertain_start: UncertainDraw | None = None
        """Of a draw that was given the numbers of one of the port's weights."""
        self._guess: UncertainDraw | None = None
        self._lack: UncertainDraw | None = None
        self.handed: tuple[Location | None, Location | None] | None = None
        """The first draw that was handed over: where the port makes it, and where the original does."""

    @property
    def left_over(self) -> int:
        # One Guid is a name. Many are the keys of a shuffle.
        return sum(len(each.rows) for each in self._streams.values() if each.kind != "guid" or len(each.rows) > 1)

    @property
    def uncertain(self) -> UncertainDraw | None:
        """Why the two may have other data though the port is right. A port that draws nothing else has no excuse."""
        hides = any(each.kind == "hidden" for each in self._streams.values())
        left_over = self.left_over
        has_others = any(
            2 * left_over >= count or _are_pieces(self._supply.unused(family), count) for family, count in self._lacked
        )
        return self._lack if self._lack and (hides or has_others) else self._guess

    def refill(self, port: RecordedStep) -> None:
        self._lent = {}
        parts: dict[tuple[int, bool], list[Array]] = {}
        for each in port.host_draws:
            stream = self._streams.setdefault((each.source, each.in_training), replace(each, rows=each.rows[:0]))
            parts.setdefault((each.source, each.in_training), [stream.rows[-_MOST_LEFT_OVER:]]).append(each.rows)
        for key, rows in parts.items():
            self._streams[key].rows = numpy.concatenate(rows)
        self._arrays, self._batches = list(port.arrays), port.batches
        self._of_weights = list(
            {draw.state: draw for each in port.starts.values() for draw in each.draws if draw.size > 1}.values()
        )

    def lacks(self, request: DrawRequest, count: int, family: str = "") -> None:
        """The original keeps numbers of its own."""
        self._lacked.add((family, max(count, 1)))
        self._lack = _joined(self._lack, request, count)

    def uniform(self, request: DrawRequest, count: int) -> Array | None:
        if (rows := self._take(request, self._fitting(request, "uniform"), count)) is not None:
            return rows[:, _VALUE] / rows[:, _HIGH]
        return self._from_torch(request, "uniform", count)

    def normal(self, request: DrawRequest, count: int, mean: Array | float, deviation: Array | float) -> Array | None:
        """Standard ones. The port's method for them may take a mean and a deviation too."""
        streams = self._fitting(request, "normal")
        if (rows := self._take(request, streams, count)) is not None:
            forms, values = normals.forms_of(rows[:, _LOW], rows[:, _HIGH]), rows[:, _VALUE]
            found = normals.standardised(forms, values, mean, deviation)
            if found is None and (stream := self._bound.get(request.site)):
                # A scale of the method's own shows only in many values.
                rows = numpy.concatenate([rows, stream.rows[:_ENOUGH]])
                forms, values = normals.forms_of(rows[:, _LOW], rows[:, _HIGH]), rows[:, _VALUE]
                found = normals.standardised(forms, values, 0, 1)
            if found is None:
                self._guess, found = _joined(self._guess, request, count), forms[normals.best_form(forms, values)[0]]
            return found[:count]
        found = self._from_torch(request, "normal", count, is_last=False)
        found = self._from_pairs(request, count) if found is None else found
        return self._from_torch(request, "normal", count) if found is None else found

    def integers(self, request: DrawRequest, count: int, span: int) -> Array | None:
        """From zero on. Where the port's range has another length, they are stretched, so that the data differs."""
        streams = self._fitting(request, "integers")
        alike = [each for each in streams if each.rows[0, _HIGH] - each.rows[0, _LOW] == span]
        streams = alike or [
            each for each in streams if not numpy.ptp(each.rows[:count, _HIGH] - each.rows[:count, _LOW])
        ]
        if (rows := self._take(request, streams, count)) is not None:
            spans = numpy.maximum(rows[:, _HIGH] - rows[:, _LOW], 1)
            return numpy.asarray((rows[:, _VALUE] - rows[:, _LOW] + 0.5) * (span / spans), numpy.int64)
        if (draw := self._supply.take_sized("integers", count, request.in_training)) is not None:
            self._hand(request, draw.place)
            return draws.standard(draw, span)
        if count == 1 and (rows := self._take(request, self._fitting(request, "uniform"), 1)) is not None:
            return (rows[:, _VALUE] / rows[:, _HIGH] * span).astype(numpy.int64)
        self.lacks(request, count)
        return None

    def order(self, request: DrawRequest, held: Array, *, are_indices: bool = True) -> Array | None:
        """`held` shuffled. It is a permutation already: the original's indices, or the places of its items."""
        if (size := len(held)) < 2:
            return held
        for stream in self._in_order(request, self._fitting(request, "order", "integers", "uniform")):
            used, order = shuffles.read(stream, size)
            if order is not None and (stream.kind != "uniform" or self._are_keys(stream, size)):
                stream.rows, self._bound[request.site] = stream.rows[used:], stream
                self._hand(request, stream.place)
                # The port may shuffle the same array again and again, or a new one each time.
                befores = (held, numpy.arange(size), self._orders.get(size, held)) if are_indices else (held,)
                return self._settle_order(request, [before[order] for before in befores])
        if (draw := self._supply.take_sized("randperm", size, request.in_training)) is not None:
            self._hand(request, draw.place)
            return numpy.array(draw.order)
        if self._batches and max(self._batches[0][0]) < size:
            self._hand(request, self._batches[0][1])
            # A shuffle by hand need not come at the start of an epoch.
            self._guess = self._guess if request.is_loader else _joined(self._guess, request, size)
            return numpy.array(self._ask_order(size))
        for at, array in enumerate(self._arrays if self.left_over else ()):
            if shuffles.is_shuffled(array, size):
                self._hand(request, next(each.place for each in self._streams.values() if len(each.rows)))
                return self._arrays.pop(at)
        self.lacks(request, size)
        return None

    def _are_keys(self, stream: HostDraws, size: int) -> bool:
        """As `OrderBy(_ => random.Next())` draws them."""
        return len(stream.rows) % size == 0 and not self._supply.has("randperm", size)

    def _settle_order(self, request: DrawRequest, orders: list[Array]) -> Array:
        shown = (each for each in orders if any(shuffles.begins(each, array) for array in self._arrays))
        if (order := next(shown, None)) is None:
            order = orders[0]
            if any((each != order).any() for each in orders):
                self._guess = _joined(self._guess, request, len(order))
        self._orders[len(order)] = order
        return order

    def _fitting(self, request: DrawRequest, *kinds: str) -> list[HostDraws]:
        found = [each for each in self._streams.values() if each.kind in kinds and len(each.rows)]
        same = [each for each in found if each.in_training == request.in_training]
        if same or request.in_training:
            return same or found
        # Copies, since a draw for a log must not use up one that training needs.
        copies = (self._lent.setdefault(each.source, replace(each)) for each in found)
        return [each for each in copies if len(each.rows)]

    def _in_order(self, request: DrawRequest, streams: list[HostDraws], count: int = 0) -> list[HostDraws]:
        bound, taken = self._bound.get(request.site), set(self._bound.values())
        return sorted(
            streams, key=lambda it: (it is not bound, len(it.rows) != count, it in taken, it.rows[0, _NUMBER])
        )

    def _take(self, request: DrawRequest, streams: list[HostDraws], count: int) -> Array | None:
        stream = next((each for each in self._in_order(request, streams, count) if len(each.rows) >= count), None)
        is_whole = stream is not None and count in (1, len(stream.rows))
        if (rows := None if is_whole else self._take_columns(request, streams, count)) is not None or stream is None:
            return rows
        if self._bound.get(request.site) is not stream:
            rivals = sum(len(each.rows) == len(stream.rows) or count == 1 for each in streams)
            if rivals > 1 or not is_whole:
                self._guess = _joined(self._guess, request, count)
        rows, stream.rows, self._bound[request.site] = stream.rows[:count], stream.rows[count:], stream
        self._hand(request, stream.place)
        return rows

    def _take_columns(self, request: DrawRequest, streams: list[HostDraws], count: int) -> Array | None:
        """The port may draw each column of a matrix in a statement of its own."""
        for length in dict.fromkeys(len(each.rows) for each in streams):
            columns = [each for each in streams if len(each.rows) == length][: count // length]
            if len(columns) * length == count:
                rows = numpy.stack([each.rows for each in columns], axis=1).reshape(count, -1)
                self._spend(request, columns, count)
                return rows
        return None

    def _from_pairs(self, request: DrawRequest, count: int) -> Array | None:
        """Box and Muller's formula, written out in a loop. The port's arrays tell which form of it."""
        pair = [each for each in self._fitting(request, "uniform") if len(each.rows) == count][:2]
        if len(pair) < 2 or count == 1:
            return None
        forms = normals.forms_of(*(each.rows[:, _VALUE] / each.rows[:, _HIGH] for each in pair))
        for at, correlation in (normals.best_form(forms, each) for each in self._arrays if each.size == count):
            self._formula = at if correlation > 1 - 1e-6 else self._formula
        self._spend(request, pair, count)
        form: Array = forms[self._formula]
        return form

    def _spend(self, request: DrawRequest, streams: Sequence[HostDraws], count: int) -> None:
        for each in streams:
            each.rows = each.rows[:0]
        self._guess = _joined(self._guess, request, count)
        self._hand(request, streams[0].place)

    def _from_torch(self, request: DrawRequest, family: str, count: int, *, is_last: bool = True) -> Array | None:
        draw = self._supply.take_sized(family, count, request.in_training)
        if draw is None and is_last:
            self.lacks(request, count, family)
            # The original may fill a layer from numpy, and the port with `init`.
            if draw := next((it for it in self._of_weights if (it.family, it.size) == (family, count)), None):
                self._of_weights.remove(draw)
                self.uncertain_start = _joined(self.uncertain_start, request, count)
        if draw is None:
            return None
        self._hand(request, draw.place)
        return draws.standard(draw)

    def _hand(self, request: DrawRequest, place: Location | None) -> None:
        self.handed = self.handed or (place, request.place)


def _are_pieces(sizes: list[int], count: int) -> bool:
    """Whether the port may have drawn that many numbers in more calls, or in fewer."""
    return any(max(count, size) % min(count, size) == 0 for size in (*sizes, sum(sizes)) if size)


def _joined(uncertain: UncertainDraw | None, request: DrawRequest, count: int) -> UncertainDraw:
    first = uncertain or UncertainDraw(request.place, of_a_number=False)
    return replace(first, of_a_number=first.of_a_number or count == 1)
