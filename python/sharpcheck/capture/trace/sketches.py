"""What a trace keeps of a tensor that a replay can compute again: a sketch of it, and a patch for its last bits.

All tensors here are flat and on the CPU, with their elements in the order of a blob.
"""

import ctypes
import hashlib
import zlib
from functools import lru_cache
from typing import NamedTuple, Self

import numpy
import torch
from typing_extensions import Buffer

from sharpcheck.capture.trace.format import Malformed
from sharpcheck.engine.numerics import Array, errors_of

_DIGEST_BYTES, _SUMS, _SAMPLES = 32, 4, 64
_GOLDEN_RATIO = 2654435769

# Rounding adds up between two tensors that are stored in full, and may tip a ReLU or an argmax for a few elements.
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 0.01, 0.05
_MOST_OUTLIERS = _SAMPLES // 8

_LARGEST_PATCH_SHARE = 0.5


class Sketch(NamedTuple):
    digest: bytes
    sums: Array
    """Of the finite elements: their sum, and their 1-norm and 2-norm. Then the count of the others."""
    samples: Array

    @classmethod
    def of(cls, flat: torch.Tensor, digest: bytes = b"") -> Self:
        values = flat.double().numpy()
        with numpy.errstate(all="ignore"):
            finite = values if numpy.isfinite(values.sum()) else values[numpy.isfinite(values)]
            norms = numpy.abs(finite).sum(), numpy.sqrt(numpy.square(finite).sum())
            sums = numpy.array([finite.sum(), *norms, values.size - finite.size])
        return cls(digest, sums, values[_positions(values.size)])

    @classmethod
    def read(cls, blob: bytearray) -> Self:
        if len(blob) != _DIGEST_BYTES + 8 * (_SUMS + _SAMPLES):
            raise Malformed(f"a sketch cannot have {len(blob)} bytes")
        numbers = numpy.frombuffer(blob, "<f8", offset=_DIGEST_BYTES).copy()
        return cls(bytes(blob[:_DIGEST_BYTES]), numbers[:_SUMS], numbers[_SUMS:])

    def blob(self) -> bytes:
        return self.digest + numpy.concatenate([self.sums, self.samples]).astype("<f8").tobytes()

    @numpy.errstate(all="ignore")
    def fits(self, flat: torch.Tensor, strictness: float = 1) -> bool:
        """Whether these could be the same values, computed with other rounding."""
        other = Sketch.of(flat)
        tolerance = (_HALF_PRECISION_TOLERANCE if flat.itemsize == 2 else _TOLERANCE) / strictness
        sizes = numpy.nan_to_num(numpy.abs(self.samples), posinf=0) + self.sums[2] / flat.numel() ** 0.5
        is_near = errors_of(self.samples, other.samples) <= (tolerance * sizes if flat.is_floating_point() else 0)
        are_sums_near = errors_of(self.sums, other.sums) <= tolerance * self.sums[[1, 1, 2, 3]]
        return bool(are_sums_near.all() and numpy.count_nonzero(~is_near) <= _MOST_OUTLIERS)


def bytes_of(flat: torch.Tensor) -> Buffer:
    """They last as long as the tensor. Not numpy(), after which the program could no longer resize it."""
    return (ctypes.c_ubyte * flat.nbytes).from_address(flat.data_ptr())


def digest_of(flat: torch.Tensor) -> bytes:
    return hashlib.sha256(bytes_of(flat)).digest()


def patch_between(twin: torch.Tensor, flat: torch.Tensor) -> bytes | None:
    """Empty if they are the same, and None if it would save too little. Rounding leaves most of its bytes zero."""
    steps = _as_integers(flat) - _as_integers(twin)
    if not steps.any():
        return b""
    folded = (steps << 1) ^ (steps >> (8 * flat.itemsize - 1))
    planes = folded.view(numpy.uint8).reshape(-1, flat.itemsize).T.tobytes()
    compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
    patch = compressor.compress(planes) + compressor.flush()
    return patch if len(patch) <= _LARGEST_PATCH_SHARE * flat.nbytes else None


def patched(twin: torch.Tensor, patch: bytearray) -> torch.Tensor:
    try:
        planes = zlib.decompressobj().decompress(patch, twin.nbytes + 1)
    except zlib.error:
        planes = b""
    if len(planes) != twin.nbytes:
        raise Malformed("a patch does not fit its tensor")
    columns = numpy.stack(list(numpy.frombuffer(planes, numpy.uint8).reshape(twin.itemsize, -1)), axis=1)
    folded = columns.view(f"<u{twin.itemsize}").reshape(-1)
    steps = ((folded >> 1) ^ -(folded & 1)).view(f"<i{twin.itemsize}")
    return torch.from_numpy(_as_integers(twin) + steps).view(twin.dtype)


def _as_integers(flat: torch.Tensor) -> Array:
    return numpy.frombuffer(bytes_of(flat), f"<i{flat.itemsize}")


@lru_cache(maxsize=256)
def _positions(count: int) -> list[int]:
    """Spread evenly, and in step with no row or column."""
    return [(number * _GOLDEN_RATIO % (1 << 32)) * count >> 32 for number in range(1, _SAMPLES + 1)]
