"""Gives the original the port's random numbers.

The original's own call is made again, from the state that the port's generator had. A wrong rate or scale still shows.
"""

from __future__ import annotations

import bisect
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from sharpcheck.features.ports.calls import TorchCall, map_tensors, tensors_in
from sharpcheck.features.ports.records import Array, Doubt, Draw, Kind, Node, Place
from sharpcheck.features.ports.tape import ancestors, array_of

_MOST_REMEMBERED = 1000
_SAME_SUMMARY = 1e-4
_MASKS = "dropout"
_FAMILIES = {
    op: family
    for family, ops in {
        "normal": "randn randn_like normal",
        "uniform": "rand rand_like uniform kaiming_uniform",
        "integers": "randint randint_like random",
        _MASKS: "dropout dropout1d dropout2d dropout3d alpha_dropout feature_dropout feature_alpha_dropout "
        "scaled_dot_product_attention lstm gru rnn_tanh rnn_relu",
        "": "randperm bernoulli multinomial poisson binomial exponential cauchy geometric log_normal standard_gamma "
        "sample_dirichlet gumbel_softmax rrelu",
    }.items()
    for op in ops.split()
}
OF_WEIGHTS = ("normal", "uniform", "bernoulli", "exponential", "cauchy", "log_normal")
"""The families that starting weights are drawn from."""
_DIFFERENTIABLE = (_MASKS, "gumbel_softmax", "rrelu")


def is_mask(draw: Draw) -> bool:
    return draw.family == _MASKS


def family_of(call: TorchCall) -> str | None:
    """Calls of one family take the same numbers from a generator. None if the call never draws."""
    op = call.op.rstrip("_")
    return (_FAMILIES[op] or op) if op in _FAMILIES else None


def run_and_note(call: TorchCall, family: str, place: Place | None, in_training: bool) -> tuple[Any, Draw | None]:
    """A call of the family may draw nothing, as dropout does in eval mode."""
    given = next(tensors_in((call.args, call.kwargs)), None)
    device = call.kwargs.get("device")
    if device is None:
        device = torch.get_default_device() if given is None else given.device
    generator = call.kwargs.get("generator") or _generator_on(torch.device(device))
    if generator is None:
        return call.run(), None
    summary = None
    if given is not None and family in _DIFFERENTIABLE and given.is_floating_point() and not given.is_nested:
        summary = float(given.detach().abs().sum(dtype=torch.float64))
    state = generator.get_state()
    result = call.run()
    first = next(tensors_in(result), None)
    if first is None or torch.equal(state, generator.get_state()):
        return result, None
    order = first.tolist() if family == "randperm" else None
    op, saved = call.op.rstrip("_"), state.numpy().tobytes()
    size, where, dtype = first.numel(), str(first.device), str(first.dtype).removeprefix("torch.")
    return result, Draw(family, op, size, where, saved, in_training, summary, place, order, dtype)


def rerun(call: TorchCall, result: Any, source: Draw) -> Any:
    """The result that the call has with the source's numbers. They are drawn on the source's device."""
    device, home = torch.device(source.device), next(tensors_in(result)).device
    is_differentiable = source.family in _DIFFERENTIABLE
    moved = call.with_tensors(
        lambda each: each.to(device) if is_differentiable else each.detach().to(device, copy=True)
    )
    moved.kwargs.pop("generator", None)
    moved.kwargs.pop("pin_memory", None)
    if "device" in moved.kwargs or not moved.tensors:
        moved.kwargs["device"] = device
    with _drawing_as(source):
        again = moved.run()
    if is_differentiable:
        return map_tensors(again, lambda each: each.to(home))
    result.data.copy_(again.view(result.shape))
    return result


def make_with(call: TorchCall, own: Draw, source: Draw) -> Any:
    """Makes a call that once drew `own`, and leaves the generators as they were."""
    call.kwargs.pop("generator", None)
    with _drawing_as(source if source.device == own.device else own):
        result = call.run()
    return result if source.device == own.device else rerun(call, result, source)


def seeded(draw: Draw, *seed: int) -> Draw:
    with _drawing_as(draw) as generator:
        state = generator.manual_seed(hash(seed) % 2**31).get_state()
    return replace(draw, state=state.numpy().tobytes())


def standard(draw: Draw, span: int = 0) -> Array:
    """The draw's numbers before they were scaled: uniform in [0, 1), standard normal, or integers below `span`."""
    with _drawing_as(draw):
        made = torch.empty(draw.size, dtype=getattr(torch, draw.dtype), device=draw.device)
        made = made.random_(span) if span else made.normal_() if draw.family == "normal" else made.uniform_()
    return array_of(made.long() if span else made.double())


def are_alike(one: Sequence[Draw], other: Sequence[Draw]) -> bool:
    return [(each.family, each.size, each.dtype) for each in one] == [(it.family, it.size, it.dtype) for it in other]


@contextmanager
def _drawing_as(source: Draw) -> Iterator[torch.Generator]:
    generator = _generator_on(torch.device(source.device))
    assert generator is not None
    own = generator.get_state()
    generator.set_state(torch.frombuffer(bytearray(source.state), dtype=torch.uint8))
    try:
        yield generator
    finally:
        generator.set_state(own)


def _generator_on(device: torch.device) -> torch.Generator | None:
    if device.type == "cpu":
        return torch.default_generator
    if device.type != "cuda" or not torch.cuda.is_available():
        return None
    torch.cuda.init()
    index = torch.cuda.current_device() if device.index is None else device.index
    return torch.cuda.default_generators[index] if index < torch.cuda.device_count() else None


def note_purposes(draws: Sequence[Draw], nodes: Sequence[Node], trained: set[int]) -> None:
    """A draw that the program reads as plain numbers, such as offsets into a text, is for the next pass."""
    if not draws:
        return
    in_a_pass = ancestors(nodes, (node.index for node in nodes if node.kind is Kind.LEARNED))
    uses = [node.index for node in nodes if node.is_use]
    for draw in draws:
        if draw.node is not None:
            later = uses[bisect.bisect(uses, draw.node) :][:1]
            draw.is_traced = draw.node in in_a_pass
            draw.feeds_loss = draw.node in trained if draw.is_traced else any(each in trained for each in later)


def misplaced(own: Sequence[Draw]) -> Doubt | None:
    """A draw for training that got the numbers of the port's log, since nothing told the two apart in time."""
    given = [each for each in own if each.source is not None and not is_mask(each)]
    found = next((each for each in given if each.source and each.feeds_loss and not each.source.feeds_loss), None)
    used = {each.source for each in given if each.feeds_loss}
    lost = (each for each in given if each.source and each.source.feeds_loss and each.source not in used)
    found = found or next((each for each in lost if each.in_training), None)
    return Doubt(found.place, of_a_number=False) if found else None


def used_twice(own: Sequence[Draw]) -> Draw | None:
    first: dict[Draw, Draw] = {}
    trained = (each for each in own if each.feeds_loss and each.is_traced)
    return next((each for each in trained if each.source and first.setdefault(each.source, each) is not each), None)


class Supply:
    """The port's draws that the original has not taken yet. Either side may make some that the other does not."""

    def __init__(self) -> None:
        self._fresh: list[Draw] = []
        self._taken: list[Draw] = []
        self._lent: list[Draw] = []
        self._of_weights: set[bytes] = set()
        self._older: deque[Draw] = deque(maxlen=_MOST_REMEMBERED)
        self._ahead: deque[bytes] = deque(maxlen=_MOST_REMEMBERED)

    def refill(self, draws: Sequence[Draw], of_weights: set[bytes]) -> None:
        """A program that fetches its batch early makes a draw one step before the other, from the same state."""
        self._older.extend(self._fresh)
        self._taken, self._lent = [], []
        ahead = set(self._ahead)
        self._fresh = [draw for draw in draws if draw.state not in ahead]
        # Those are shared when the weights are paired, so data of the same size must not get them.
        self._fresh.sort(key=lambda draw: draw.state in of_weights and not draw.is_traced)
        self._of_weights |= of_weights

    def give_back(self, own: Sequence[Draw]) -> None:
        """These have turned out to be a weight's, and may have taken what the port drew for data."""
        back = [it for it in self._taken if it.state not in self._of_weights and any(each.source is it for each in own)]
        self._taken = [each for each in self._taken if each not in back]
        self._fresh[:0] = back

    def unused(self, like: str) -> list[int]:
        """The sizes of those that could stand for a draw of this family. `rand` for `randn` is a slip."""
        unlike = {_MASKS, {"normal": "uniform", "uniform": "normal"}.get(like)}
        left = (*self._fresh, *self._older)
        return [draw.size for draw in left if draw.family not in unlike and draw.state not in self._of_weights]

    def take(self, own: Draw, follows_a_log: Callable[[], bool]) -> Draw | None:
        for older in self._older:
            if own.family != _MASKS and (older.family, older.size, older.state) == (own.family, own.size, own.state):
                self._older.remove(older)
                return older
        best = _best_for(own, self._fresh)
        if own.family == _MASKS and not (best and _is_alike(own, best)):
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

    def _take_again(self, own: Draw, follows_a_log: Callable[[], bool]) -> Draw | None:
        """The draw that took it may have been for a log. Where both reach the loss, `used_twice` tells."""
        again = _best_for(own, [each for each in self._taken if each.feeds_loss])
        if again is None or not own.in_training or not follows_a_log():
            self._ahead.append(own.state)
            return None
        self._taken.append(self._taken.pop(self._taken.index(again)))
        return again

    def has(self, family: str, size: int) -> bool:
        return self.take_sized(family, size, in_training=False, keep=True) is not None

    def take_sized(self, family: str, size: int, in_training: bool, *, keep: bool = False) -> Draw | None:
        """For a draw that the original makes without a call of torch's."""
        fitting = [draw for draw in self._fresh if (draw.family, draw.size) == (family, size)]
        found = max(fitting, key=lambda draw: draw.in_training == in_training, default=None)
        if found is not None and not keep and (in_training or not found.in_training):
            self._fresh.remove(found)
        return found


def _best_for(own: Draw, draws: Sequence[Draw]) -> Draw | None:
    best, best_rank = None, (False, False, False)
    for draw in draws:
        # Attention draws one mask, whether it is one call or several, and their results have other sizes.
        if draw.family == own.family and (draw.size == own.size or (own.family == _MASKS and draw.op != own.op)):
            rank = (True, _is_alike(own, draw), draw.in_training == own.in_training)
            if all(rank):
                return draw
            best, best_rank = (draw, rank) if rank > best_rank else (best, best_rank)
    return best


def _is_alike(own: Draw, draw: Draw) -> bool:
    """Whether the two may have been given the same tensor."""
    return draw.op != own.op or math.isclose(draw.summary or 0, own.summary or 0, rel_tol=_SAME_SUMMARY)
