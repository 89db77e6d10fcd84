"""Decides what of a weight's starting value the original may be given: only what both programs leave to chance."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy
import torch

from sharpcheck.engine.numerics import errors_of, sample_of
from sharpcheck.features.ports import closeness
from sharpcheck.features.ports.messages import StartCause
from sharpcheck.features.ports.recording import draws
from sharpcheck.features.ports.recording.lineage import Lineage
from sharpcheck.features.ports.recording.tape import array_of
from sharpcheck.features.ports.records import Array, LargeStart, Link, StartValue, TorchDraw
from sharpcheck.features.ports.weights import distributions, large
from sharpcheck.features.ports.weights.large import OwnWeights

PortStarts: TypeAlias = dict[int, StartValue]

_SAME = 1e-4
_SAMPLE, _MOST_SAMPLES = 1024, 32
# These only choose a draw's mean, spread, type or layout.
_AFFINE = {"mul", "div", "add", "sub", "rsub", "neg", "copy", "clone", "contiguous", "reshape", "to", "cuda", "cpu"}
_AFFINE |= {"float", "double", "half", "bfloat16", "fill", "zero", "setitem", "cat"}


def describe(tensor: torch.Tensor, lineage: Lineage | None) -> StartValue:
    """Makes the value again from other seeds. The elements that stay are not random."""
    value = array_of(tensor)
    if lineage is None:
        return StartValue(value, numpy.ones(value.shape, bool), value.reshape(-1)[:0])
    own = _remade(lineage, [each.source or each for each in lineage.draws], value)
    fixed, settled = numpy.ones(value.shape, bool), False
    samples: list[Array] = []
    while len(samples) < _MOST_SAMPLES and not (settled and len(samples) * value.size >= _SAMPLE):
        seeds = [draws.seeded(each, len(samples), at) for at, each in enumerate(lineage.draws)]
        samples.append(_remade(lineage, seeds, value))
        # Two draws of a coarse type are often equal by chance.
        before, fixed = fixed, fixed & (samples[-1] == own)
        settled = not fixed.any() or (len(samples) > 2 and numpy.array_equal(before, fixed))
    sample = sample_of(numpy.concatenate([each[~fixed] for each in samples]))
    unseen = ~_are_close(own, value, 0.0)
    return StartValue(value, fixed, sample, lineage.draws, lineage.ops <= _AFFINE, unseen if unseen.any() else None)


class StartComparer:
    def __init__(self) -> None:
        self._copies: tuple[dict[bytes, bytes], dict[bytes, bytes]] = ({}, {})

    def compare(
        self, link: Link, port: PortStarts, own: OwnWeights, rounding: float, host_draws: int
    ) -> tuple[StartCause | None, Array, Array]:
        """What lies between the two, the original's own value, and the value that it is to go on with.

        `host_draws` is how many numbers the port has drawn without torch, for nothing that the original draws.
        """
        value = link.of_port({key: each.value for key, each in port.items()})
        assert value is not None
        mine = link.of_original({key: array_of(tensor) for key, (tensor, _) in own.items()}, value.shape)
        is_random = any(lineage for _, lineage in own.values())
        is_copied_alike = not is_random or self._is_copied_alike(value, mine)
        if _are_close(value, mine, rounding).all():
            return (None if is_copied_alike else StartCause.COPY), mine, value
        if is_copied_alike and self._is_remade(link, port, own, rounding, is_sorted=False):
            return StartCause.SEED, mine, value
        starts = {key: describe(*each) for key, each in own.items()}
        fixed = link.of_original({key: each.fixed | each.is_unseen for key, each in starts.items()}, value.shape)
        differs = ~_are_close(value, mine, rounding)
        if (fixed & differs).any():
            return StartCause.SET, mine, numpy.where(fixed, mine, value)
        if not is_copied_alike:
            return StartCause.COPY, mine, value
        port = {key: _of_port(each, host_draws) for key, each in port.items()}
        fixed_there = link.of_port({key: each.fixed for key, each in port.items()})
        assert fixed_there is not None
        if (fixed_there & differs).any():
            return StartCause.SET_IN_PORT, mine, value
        if (is_remade := self._is_remade(link, port, own, rounding, is_sorted=True)) is not None:
            return StartCause.SEED if is_remade else StartCause.DISTRIBUTION, mine, value
        samples = (numpy.concatenate([each.sample for each in side.values()]) for side in (port, starts))
        if distributions.have_other_distributions(*samples):
            return StartCause.DISTRIBUTION, mine, value
        is_affine = all(each.is_affine for each in (*port.values(), *starts.values()))
        return StartCause.SEED if is_affine else StartCause.UNKNOWN, mine, value

    def compare_large(
        self, link: Link, port: Sequence[LargeStart], own: OwnWeights
    ) -> tuple[StartCause | None, list[torch.Tensor]] | None:
        """As `compare`, where digests show that the two are equal, or would be from the same draws. Else None."""
        tensors = [tensor.detach() for tensor, _ in own.values()]
        lineage = next((each for _, each in own.values() if each), None)
        theirs = b"".join(each.digest for each in port)
        if large.are_the_ports(link, tensors, port):
            return None if lineage is None or self._are_paired_alike(theirs, theirs) else StartCause.COPY, tensors
        if len(port) > 1 or len(own) > 1 or lineage is None or not draws.are_alike(lineage.draws, port[0].draws):
            return None
        with suppress(RuntimeError, IndexError):
            is_explained = torch.equal(lineage.remade([each.source or each for each in lineage.draws]), tensors[0])
            if is_explained and large.are_the_ports(link, remade := [lineage.remade(port[0].draws)], port):
                is_alike = self._are_paired_alike(theirs, large.digest_of(tensors[0]))
                return StartCause.SEED if is_alike else StartCause.COPY, remade
        return None

    def _is_copied_alike(self, *values: Array) -> bool:
        """Weights that start as copies of each other, such as a target network's, must do so in both programs."""
        if numpy.unique(values[1].reshape(-1)[:_SAMPLE]).size < 2:
            return True
        return self._are_paired_alike(*(hashlib.sha256(each.tobytes()).digest() for each in values))

    def _are_paired_alike(self, port: bytes, own: bytes) -> bool:
        return (self._copies[0].setdefault(port, own), self._copies[1].setdefault(own, port)) == (own, port)

    @staticmethod
    def _is_remade(link: Link, port: PortStarts, own: OwnWeights, rounding: float, *, is_sorted: bool) -> bool | None:
        """Whether the original's own code makes the port's value of the port's draws. None if it draws otherwise."""
        start, (tensor, lineage) = port[link.port[0]], own[link.original[0]]
        if len(port) > 1 or len(own) > 1 or lineage is None or not draws.are_alike(lineage.draws, start.draws):
            return None
        mine = array_of(tensor)
        if not _are_close(_remade(lineage, [each.source or each for each in lineage.draws], mine), mine, 0.0).all():
            return None
        remade = {link.original[0]: _remade(lineage, start.draws, mine)}
        values = start.value, link.of_original(remade, start.value.shape)
        if numpy.isnan(values[1]).any():
            return None
        one, other = (numpy.sort(each, axis=None) for each in values) if is_sorted else values
        return bool(_are_close(one, other, rounding).all())


def _of_port(start: StartValue, host_draws: int) -> StartValue:
    """A value that no seen draw explains may be TorchSharp's own draw, or be made with System.Random."""
    is_redrawn = start.unseen is not None and (start.unseen | start.fixed).mean() > 0.9
    if is_redrawn or (not start.draws and host_draws >= start.value.size > 1 and numpy.ptp(start.value)):
        fixed = start.fixed & ~start.is_unseen if is_redrawn else ~start.fixed
        return StartValue(start.value, fixed, sample_of(start.value[~fixed]), (), True)
    return StartValue(start.value, start.fixed | start.is_unseen, start.sample, start.draws, start.is_affine)


def _remade(lineage: Lineage, sources: Sequence[TorchDraw], like: Array) -> Array:
    """NaN where other draws give other shapes on the way, as a mask's selection does."""
    try:
        return array_of(lineage.remade(sources)).reshape(like.shape)
    except (RuntimeError, IndexError):
        return numpy.full(like.shape, numpy.nan)


def _are_close(one: Array, other: Array, rounding: float) -> Array:
    share = numpy.nan_to_num(numpy.abs(other), posinf=0)
    close: Array = errors_of(one, other) <= _SAME * closeness.largest(other) + rounding * share
    return close
