"""The factors on the devices' gradients that give a one-device gradient, given what each device's loss was."""

from collections.abc import Iterator
from functools import lru_cache
from typing import TypeAlias

from sharpcheck.engine import reference
from sharpcheck.features.replicas.closeness import about
from sharpcheck.features.replicas.losses import LossScale

Shares: TypeAlias = tuple[float, ...]


@lru_cache(maxsize=256)
def expected_shares(losses: tuple[LossScale, ...], devices: int, summed: bool) -> list[Shares]:
    """One loss for each device that took part, of the `devices` that ever have. The plainest reading comes first."""
    found: list[Shares] = []
    for shares in _readings(losses, devices, summed):
        if not any(all(map(about, shares, known)) for known in found):
            found.append(shares)
    return found


def is_mean_of_some(losses: tuple[LossScale, ...], share: float) -> bool:
    """Whether summed losses, with this share each, make a mean over some of their elements, as under a mask."""
    factor = losses[0].per_element
    if not factor or share <= 0 or not all(about(each.per_element or 0, factor) for each in losses):
        return False
    count = 1 / (share * factor)
    _, elements, rows, *_ = zip(*(each.sizes for each in losses), strict=False)
    is_one_devices = any(about(count, size) for each in losses for size in each.sizes[1:])
    return about(count, round(count), 1e-5) and max(rows) < round(count) <= sum(elements) and not is_one_devices


def sample_weights(losses: tuple[LossScale, ...], shares: Shares) -> tuple[list[float], list[float]] | None:
    """The size of each device's part and the weight of one of its samples, if parts of unlike sizes weigh the same."""
    if any(each.is_shared or not each.weights for each in losses):
        return None
    # A sum is made a mean by dividing it, perhaps by the number of samples that a mask leaves.
    sizes = [each.sizes[0] for each in losses]
    totals = [
        share * (each.passes if each.per_element else each.weights[0])
        for share, each in zip(shares, losses, strict=True)
    ]
    are_counts = all(size >= 1 and about(size, round(size)) for size in sizes)
    if not are_counts or _are_equal(sizes) or not _are_equal(totals):
        return None
    return sizes, [total / size for total, size in zip(totals, sizes, strict=True)]


def _are_equal(numbers: list[float]) -> bool:
    return all(about(each, numbers[0]) for each in numbers)


def _readings(losses: tuple[LossScale, ...], devices: int, summed: bool) -> Iterator[Shares]:
    count = len(losses)
    if summed:
        yield tuple(reference.grad_shares([1] * count, "sum"))
    elif any(each.is_shared for each in losses):
        # Autograd has already given each device its share of a loss over all their outputs.
        yield (1.0,) * count
        first = losses[0]
        yield from ((1 / weight,) * count for weight in (*first.weights, first.means, first.passes) if weight)
    else:
        measures = [sizes for sizes in zip(*(each.sizes for each in losses), strict=False) if all(sizes)]
        targets = [
            reference.grad_shares([1] * count),
            *(reference.grad_shares(sizes, "size") for sizes in measures),
            # DDP counts a device whose data has run out.
            [1 / max(devices, count)] * count,
        ]
        for weights in _weights(losses):
            for target in targets:
                yield tuple(share / weight for share, weight in zip(target, weights, strict=True))


def _weights(losses: tuple[LossScale, ...]) -> Iterator[tuple[float, ...]]:
    """How many of the one-device loss each device's gradients may stand for."""
    measured = [each for each in zip(*(loss.weights for loss in losses), strict=False) if all(each)]
    passes = tuple(float(each.passes) for each in losses)
    if not _are_shares_already(losses):
        yield (1.0,) * len(losses)
        yield passes
    count = len(losses)
    for weights in measured:
        # A loss that is divided by the number of devices is a share, whatever else is done to it.
        if count > 2 and all(about(weight, count * each.means) for weight, each in zip(weights, losses, strict=True)):
            continue
        yield weights
        # Micro-batches may add up without being divided by their number, unless that is what the factor does.
        if not all(about(weight, 1) for weight in weights):
            yield tuple(weight / each for weight, each in zip(weights, passes, strict=True))


def _are_shares_already(losses: tuple[LossScale, ...]) -> bool:
    """Then to average the gradients as well would divide twice. But half a squared error is a loss in its own right."""
    are_halves = len(losses) == 2 and about(losses[0].means, losses[1].means)
    is_plain_half = are_halves and not losses[0].is_joint and about(losses[0].means, 0.5) and losses[0].passes == 1
    return len(losses) > 1 and about(sum(each.means for each in losses), 1) and not is_plain_half
