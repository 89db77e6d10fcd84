"""Chooses which of the port's torch draws each draw of the original's is given."""

import math
from collections import deque
from collections.abc import Callable, Sequence

import numpy

from sharpcheck.features.ports.messages import UncertainDraw
from sharpcheck.features.ports.recording.draws import MASKS, is_mask, standard
from sharpcheck.features.ports.records import Array, TorchDraw

_MOST_REMEMBERED = 1000
_SAME_SUMMARY = 1e-4


def misplaced(own: Sequence[TorchDraw]) -> UncertainDraw | None:
    """A draw for training that got the numbers of the port's log, since nothing told the two apart in time."""
    given = [each for each in own if each.source is not None and not is_mask(each)]
    found = next((each for each in given if each.source and each.feeds_loss and not each.source.feeds_loss), None)
    used = {each.source for each in given if each.feeds_loss}
    lost = (each for each in given if each.source and each.source.feeds_loss and each.source not in used)
    found = found or next((each for each in lost if each.in_training), None)
    return UncertainDraw(found.place, of_a_number=False) if found else None


def used_twice(own: Sequence[TorchDraw]) -> TorchDraw | None:
    first: dict[TorchDraw, TorchDraw] = {}
    trained = (each for each in own if each.feeds_loss and each.is_traced)
    return next((each for each in trained if each.source and first.setdefault(each.source, each) is not each), None)


class TorchDrawSupply:
    """The port's draws that the original has not taken yet. Either side may make some that the other does not."""

    def __init__(self) -> None:
        self._fresh: list[TorchDraw] = []
        self._taken: list[TorchDraw] = []
        self._lent: list[TorchDraw] = []
        self._rests: dict[str, Array] = {}
        self._of_weights: set[bytes] = set()
        self._older: deque[TorchDraw] = deque(maxlen=_MOST_REMEMBERED)
        self._ahead: deque[bytes] = deque(maxlen=_MOST_REMEMBERED)

    def refill(self, draws: Sequence[TorchDraw], of_weights: set[bytes]) -> None:
        """A program that fetches its batch early makes a draw one step before the other, from the same state."""
        self._older.extend(self._fresh)
        self._taken, self._lent, self._rests = [], [], {}
        ahead = set(self._ahead)
        self._fresh = [draw for draw in draws if draw.state not in ahead]
        # Those are shared when the weights are paired, so data of the same size must not get them.
        self._fresh.sort(key=lambda draw: draw.state in of_weights and not draw.is_traced)
        self._of_weights |= of_weights

    def give_back(self, own: Sequence[TorchDraw]) -> None:
        """These have turned out to be a weight's, and may have taken what the port drew for data."""
        back = [it for it in self._taken if it.state not in self._of_weights and any(each.source is it for each in own)]
        self._taken = [each for each in self._taken if each not in back]
        self._fresh[:0] = back

    def unused(self, like: str) -> list[int]:
        """The sizes of those that could stand for a draw of this family. `rand` for `randn` is a slip."""
        unlike = {MASKS, {"normal": "uniform", "uniform": "normal"}.get(like)}
        left = (*self._fresh, *self._older)
        return [draw.size for draw in left if draw.family not in unlike and draw.state not in self._of_weights]

    def take(self, own: TorchDraw, follows_a_log: Callable[[], bool]) -> TorchDraw | None:
        for older in self._older:
            if own.family != MASKS and (older.family, older.size, older.state) == (own.family, own.size, own.state):
                self._older.remove(older)
                return older
        best = _best_for(own, self._fresh)
        if own.family == MASKS and not (best and _is_alike(own, best)):
            # A pass that is made for a log may have had the training pass's input, or have one of its own.
            if again := next((each for each in self._taken if each.op == own.op and _is_alike(own, each)), None):
                return again
            if best is not None:
                # Half precision can make the same input look unlike, so the next call must get the next mask.
                self._fresh.remove(best)
                self._taken.append(best)
            return best
        if best is None:
            return self._take_again(own, follows_a_log)
        if own.in_training or not (best.in_training and best.feeds_loss):
            self._fresh.remove(best)
            self._taken.append(best)
            return best
        # A draw for a log must not use up one that training needs.
        best = _best_for(own, [each for each in self._fresh if each not in self._lent]) or best
        self._lent.append(best)
        return best

    def _take_again(self, own: TorchDraw, follows_a_log: Callable[[], bool]) -> TorchDraw | None:
        """The draw that took it may have been for a log. Where both reach the loss, `used_twice` tells."""
        again = _best_for(own, [each for each in self._taken if each.feeds_loss])
        if again is None or not own.in_training or not follows_a_log():
            self._ahead.append(own.state)
            return None
        self._taken.append(self._taken.pop(self._taken.index(again)))
        return again

    def in_pieces(self, own: TorchDraw) -> Array | None:
        """The port's numbers, where one program draws for a whole batch, and the other for a sample at a time."""
        left = self._rests.get(own.family, numpy.empty(0))
        fresh = [each for each in self._fresh if each.family == own.family and each.state not in self._of_weights]
        fitting = [each for each in fresh if max(each.size, own.size) % min(each.size, own.size) == 0]
        needed = math.ceil((own.size - left.size) / fitting[0].size) if fitting and left.size < own.size else 0
        pieces = [each for each in fitting if each.size == fitting[0].size][:needed]
        numbers = numpy.concatenate([left, *map(standard, pieces)])
        if numbers.size < own.size:
            return None
        self._fresh = [each for each in self._fresh if each not in pieces]
        self._rests[own.family] = numbers[own.size :]
        return numbers[: own.size]

    def has(self, family: str, size: int) -> bool:
        return any((draw.family, draw.size) == (family, size) for draw in self._fresh)

    def take_sized(self, family: str, size: int, in_training: bool) -> TorchDraw | None:
        """For a draw that the original makes without a call of torch's."""
        fitting = [draw for draw in self._fresh if (draw.family, draw.size) == (family, size)]
        found = max(fitting, key=lambda draw: draw.in_training == in_training, default=None)
        if found is not None and (in_training or not found.in_training):
            self._fresh.remove(found)
        return found


def _best_for(own: TorchDraw, draws: Sequence[TorchDraw]) -> TorchDraw | None:
    best, best_rank = None, (False, False, False)
    for draw in draws:
        # Attention draws one mask, whether it is one call or several, and their results have other sizes.
        if draw.family == own.family and (draw.size == own.size or (own.family == MASKS and draw.op != own.op)):
            rank = (True, _is_alike(own, draw), draw.in_training == own.in_training)
            if all(rank):
                return draw
            best, best_rank = (draw, rank) if rank > best_rank else (best, best_rank)
    return best


def _is_alike(own: TorchDraw, draw: TorchDraw) -> bool:
    """Whether the two may have been given the same tensor."""
    return draw.op != own.op or math.isclose(draw.summary or 0, own.summary or 0, rel_tol=_SAME_SUMMARY)
