"""Gives the original the port's random numbers.

The original's own call is made again, from the state that the port's generator had. A wrong rate or scale still shows.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import torch

from sharpcheck.ports.calls import TorchCall, map_tensors, tensors_in
from sharpcheck.ports.records import Draw, Place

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
_DIFFERENTIABLE = (_MASKS, "gumbel_softmax", "rrelu")


def family_of(call: TorchCall) -> str | None:
    """Calls of one family take the same numbers from a generator. None if the call never draws."""
    op = call.op.rstrip("_")
    return (_FAMILIES[op] or op) if op in _FAMILIES else None


def run_and_note(call: TorchCall, family: str, place: Place | None) -> tuple[Any, Draw | None]:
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
    return result, Draw(
        family, op, first.numel(), str(first.device), saved, torch.is_grad_enabled(), summary, place, order
    )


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
    generator = _generator_on(device)
    assert generator is not None
    own = generator.get_state()
    generator.set_state(torch.frombuffer(bytearray(source.state), dtype=torch.uint8))
    try:
        again = moved.run()
    finally:
        generator.set_state(own)
    if is_differentiable:
        return map_tensors(again, lambda each: each.to(home))
    result.data.copy_(again.view(result.shape))
    return result


def _generator_on(device: torch.device) -> torch.Generator | None:
    if device.type == "cpu":
        return torch.default_generator
    if device.type != "cuda" or not torch.cuda.is_available():
        return None
    torch.cuda.init()
    index = torch.cuda.current_device() if device.index is None else device.index
    return torch.cuda.default_generators[index] if index < torch.cuda.device_count() else None


class Supply:
    """The port's draws that the original has not taken yet. Either side may make some that the other does not."""

    def __init__(self) -> None:
        self._fresh: list[Draw] = []
        self._taken: list[Draw] = []
        self._older: deque[Draw] = deque(maxlen=_MOST_REMEMBERED)
        self._ahead: deque[bytes] = deque(maxlen=_MOST_REMEMBERED)
        self.has_run_short = False

    def refill(self, draws: Sequence[Draw]) -> None:
        """A program that fetches its batch early makes a draw one step before the other, from the same state."""
        self._older.extend(self._fresh)
        self._taken = []
        ahead = set(self._ahead)
        self._fresh = [draw for draw in draws if draw.state not in ahead]

    @property
    def has_unused_data(self) -> bool:
        return any(draw.family != _MASKS for draw in (*self._fresh, *self._older))

    def take(self, own: Draw) -> Draw | None:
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
            self._ahead.append(own.state)
            self.has_run_short = True
        elif own.with_grad or not (best.with_grad and best.feeds_loss):
            # A draw for a log, under no_grad, must not use up one that training needs.
            self._fresh.remove(best)
            self._taken.append(best)
        return best

    def take_order(self, size: int) -> Draw | None:
        found = next((draw for draw in self._fresh if draw.order is not None and draw.size == size), None)
        if found is not None:
            self._fresh.remove(found)
        return found


def _best_for(own: Draw, draws: Sequence[Draw]) -> Draw | None:
    best, best_rank = None, (False, False, False)
    for draw in draws:
        # Attention draws one mask, whether it is one call or several, and their results have other sizes.
        if draw.family == own.family and (draw.size == own.size or (own.family == _MASKS and draw.op != own.op)):
            rank = (True, _is_alike(own, draw), draw.with_grad == own.with_grad)
            if all(rank):
                return draw
            best, best_rank = (draw, rank) if rank > best_rank else (best, best_rank)
    return best


def _is_alike(own: Draw, draw: Draw) -> bool:
    """Whether the two may have been given the same tensor."""
    return draw.op != own.op or math.isclose(draw.summary or 0, own.summary or 0, rel_tol=_SAME_SUMMARY)
