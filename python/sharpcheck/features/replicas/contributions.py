"""What each device's backward passes have added to one gradient since the last update, and the one-device gradient."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch

from sharpcheck.engine import reference
from sharpcheck.engine.checks import values
from sharpcheck.features.replicas import closeness, shares
from sharpcheck.features.replicas.losses import LossScale


@dataclass(frozen=True)
class GradSum:
    grad: torch.Tensor
    loss: LossScale

    def __add__(self, later: "GradSum") -> "GradSum":
        return GradSum(self.grad + later.grad, self.loss + later.loss)


@dataclass
class _DeviceGrads:
    total: GradSum
    since_cleared: GradSum
    """A program may throw gradients away, as after a warm-up or the other half of a GAN's step."""
    left_over: torch.Tensor | None
    adjusted: torch.Tensor | None = None


@dataclass(frozen=True)
class ExpectedGrad:
    """The gradient that one device would get, under one interpretation of the losses."""

    grad: torch.Tensor
    shares: shares.Shares
    losses: tuple[LossScale, ...]
    size: float
    """The largest that an element could be if nothing cancelled, which is what rounding goes by."""


K = TypeVar("K", bound=Hashable)


class Contributions(Generic[K]):
    def __init__(self, devices: int, summed: bool, dtype: torch.dtype) -> None:
        self._devices, self._summed = devices, summed
        self.rounding = max(values.rounding_of(dtype), closeness.LEAST_ROUNDING)
        self.fit_rounding = max(2 * self.rounding, 16 * closeness.LEAST_ROUNDING)
        """For deciding whether a tensor is a multiple of some gradient."""
        self._parts: dict[K, _DeviceGrads] = {}
        self._expected: list[ExpectedGrad] | None = None
        self.revision = 0
        self.fitting: list[ExpectedGrad] = []
        """The readings by which a gradient was first found to be right."""

    def __contains__(self, key: K) -> bool:
        return key in self._parts

    def __iter__(self) -> Iterator[K]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    @property
    def is_zero(self) -> bool:
        return not any(each.grad.any() for each in self.expected)

    def grad_of(self, key: K) -> torch.Tensor:
        return self._parts[key].since_cleared.grad

    def add(self, key: K, added: GradSum, earlier: torch.Tensor | None, was_cleared: bool) -> None:
        """`earlier` is what the gradient had before, or None for zeros."""
        part = self._parts.get(key)
        if part is None:
            self._parts[key] = _DeviceGrads(added, added, earlier)
        else:
            part.total += added
            part.since_cleared = added if was_cleared else part.since_cleared + added
            part.adjusted = None
        self._expected, self.fitting = None, []
        self.revision += 1

    def adjust(self, key: K, grad: torch.Tensor) -> None:
        """The device has added weight decay or applied a mask, which may as well come before the reduction as after."""
        self._parts[key].adjusted, self._expected = grad, None

    @property
    def expected(self) -> list[ExpectedGrad]:
        if self._expected is None:
            self._expected = [
                _reduced(sums, own)
                for sums in self._readings()
                for own in shares.expected_shares(tuple(each.loss for each in sums), self._devices, self._summed)
            ]
        return self._expected

    def is_right(self, grad: torch.Tensor, rounding: float = 0.0, times: float = 1.0) -> bool:
        rounding = max(rounding, self.rounding)
        fits = (
            each for each in self.expected if closeness.within(grad, each.grad * times, rounding * each.size * times)
        )
        if (fit := next(fits, None)) is not None:
            if not self.fitting and times == 1:
                self.fitting = [fit, *fits]
            return True
        losses = tuple(each.since_cleared.loss for each in self._parts.values())
        if self._summed or times != 1 or losses[0].per_element is None:
            return False
        total = self.mixed([1.0] * len(self))
        share = closeness.factor_between(grad, total.grad, rounding)
        return share is not None and shares.is_mean_of_some(losses, share)

    def mixed(self, own: list[float]) -> ExpectedGrad:
        return _reduced([each.since_cleared for each in self._parts.values()], tuple(own))

    def never_cleared(self) -> list[K]:
        return [key for key, part in self._parts.items() if part.left_over is not None]

    def _readings(self) -> Iterator[list[GradSum]]:
        parts = list(self._parts.values())
        yield [each.since_cleared for each in parts]
        if any(each.total.loss.passes != each.since_cleared.loss.passes for each in parts):
            yield [each.total for each in parts]
        adjusted = [GradSum(each.adjusted, each.since_cleared.loss) for each in parts if each.adjusted is not None]
        if len(adjusted) == len(parts):
            yield adjusted
        # If every device has kept the last step's gradient, then so would one.
        kept = [each.left_over for each in parts if each.left_over is not None]
        if len(kept) == len(parts) and all(torch.equal(each, kept[0]) for each in kept):
            yield [GradSum(each.total.grad + kept[0], each.total.loss) for each in parts]


def _reduced(sums: list[GradSum], own: shares.Shares) -> ExpectedGrad:
    grads = [each.grad for each in sums]
    grad = reference.reduce_grads(grads, own)
    assert grad is not None
    size = sum(share * values.largest(each) for share, each in zip(own, grads, strict=True))
    return ExpectedGrad(grad, own, tuple(each.loss for each in sums), size)
