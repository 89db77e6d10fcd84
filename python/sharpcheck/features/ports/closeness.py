"""How far two correct programs may be apart after one step from the same weights."""

import math
from collections.abc import Iterable, Iterator

import numpy

from sharpcheck.engine.numerics import errors_of
from sharpcheck.features.ports.records import Array, WeightUpdate

FLOAT32_EPS = float(numpy.finfo(numpy.float32).eps)
# Shares of a tensor's own largest element, of the largest in any tensor of the step, and of the largest in the run.
_OF_OWN, _OF_STEP, _OF_RUN = 2e-4, 1e-5, 1e-6
_COARSE_ULPS = 16
_WEIGHT_ULPS, _STATE_ULPS = 4, 2
_TIPPED = 4
_PART = 1 << 15
NEAR = 0.05
"""How far a gradient can move, as a share of the largest, where rounding flips a ReLU or a maximum."""


def largest(value: Array) -> float:
    if value.dtype.kind == "f" and math.isfinite(size := max(value.max(initial=0), -value.min(initial=0))):
        return float(size)
    sizes = numpy.abs(value)
    return float(sizes.max(initial=0, where=numpy.isfinite(sizes)))


def error_of(one: Array, other: Array) -> float:
    if one is other:
        return 0.0
    return max(float(errors_of(*each).max(initial=0)) for each in in_parts(one, other))


def in_parts(*values: Array) -> Iterator[tuple[Array, ...]]:
    """What is computed from a large weight takes several times its memory, and that is slow to get."""
    if values[0].size <= _PART or any(each.shape != values[0].shape for each in values):
        return iter([values])
    flat = [each.reshape(-1) for each in values]
    return (tuple(each[at : at + _PART] for each in flat) for at in range(0, values[0].size, _PART))


def largest_change(old: Array, new: Array) -> float:
    return max(largest(after - before) for before, after in in_parts(old, new))


class StepTolerance:
    """Sums cancel, so a gradient can be pure noise: in one tensor from the start, and in all of them near a minimum."""

    def __init__(self) -> None:
        self.step = 0.0
        self.run = 0.0
        self._coarse = 0.0

    @property
    def is_coarse(self) -> bool:
        return bool(self._coarse)

    def begin_step(self, sizes: Iterable[float], rounding: float) -> None:
        """`sizes` are the largest elements of the step's tensors."""
        self.step = max(sizes, default=0.0)
        self.run = max(self.run, self.step)
        self._coarse = _COARSE_ULPS * rounding if rounding > FLOAT32_EPS else 0.0

    def allowed(self, value: Array) -> float:
        return self.allowed_beside(largest(value))

    def allowed_beside(self, size: float) -> float:
        return _OF_OWN * size + (_OF_STEP + self._coarse) * self.step + _OF_RUN * self.run

    def is_faintly_off(self, one: Array, other: Array) -> bool:
        return error_of(one, other) > _OF_OWN * largest(one) + self._coarse * self.step

    def is_near(self, one: Array, other: Array) -> bool:
        return error_of(one, other) <= NEAR * self.step + self.allowed(one)


def last_bits(old: Array, new: Array, rounding: float) -> Array:
    """What storing a weight may lose. In half precision the optimizer's state is as coarse, and so is the update."""
    size = numpy.nan_to_num(numpy.maximum(numpy.abs(old), numpy.abs(new)), nan=0, posinf=0)
    allowed: Array = _WEIGHT_ULPS * max(rounding, FLOAT32_EPS) * size
    if rounding > FLOAT32_EPS:
        allowed += _STATE_ULPS * rounding * largest(new - old)
    return allowed


def are_changes_off(changes: list[tuple[Array, Array, Array]], rounding: float) -> bool:
    """Each is a weight before a change, and after it on each side.

    In half precision a whole update may be a bit or two. But rounding tips that bit only now and then.
    """
    if rounding <= FLOAT32_EPS or not changes:
        return False
    moved = sum(errors_of(old, one).sum() + errors_of(old, other).sum() for old, one, other in changes) / 2
    errors = numpy.sort(numpy.concatenate([errors_of(one, other).reshape(-1) for _, one, other in changes]))
    return bool(errors[:-_TIPPED].sum() > _COARSE_ULPS / 2 * rounding * moved)


def grad_for_original(
    grad: Array, weight: Array, port: WeightUpdate | None, original: WeightUpdate | None, own: Array
) -> Array:
    """The port's gradient as the original should have it. `own` is the original's, which settles what is meant.

    A loss may hold what the other program's optimizer adds: a penalty for the weight decay, or a factor of SGD's rate.
    """
    forms = [grad]
    if port is not None and original is not None:
        decays = _coupled_decay(port), _coupled_decay(original)
        rates = port.options.get("lr"), original.options.get("lr")
        if decays[0] != decays[1]:
            forms.append(grad + (decays[0] - decays[1]) * weight)
        if port.optimizer == original.optimizer == "SGD" and rates[0] and rates[1] and rates[0] != rates[1]:
            forms.append((grad + decays[0] * weight) * (rates[0] / rates[1]) - decays[1] * weight)
    return min(forms, key=lambda form: error_of(form, own)) if len(forms) > 1 else grad


def _coupled_decay(update: WeightUpdate) -> float:
    is_decoupled = update.optimizer == "AdamW" or update.options.get("decoupled_weight_decay")
    return 0.0 if is_decoupled else float(update.options.get("weight_decay", 0))
