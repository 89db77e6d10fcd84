"""A patch gives back every bit, and a sketch tells rounding from other values."""

import zlib

import pytest
import torch

from sharpcheck.capture.trace import sketches
from sharpcheck.capture.trace.format import Malformed
from sharpcheck.capture.trace.sketches import Sketch


def drawn(dtype=torch.float32):
    return torch.randn(5000, generator=torch.Generator().manual_seed(0)).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_patch_gives_back_every_bit(dtype):
    twin = drawn(dtype)
    flat = torch.where(twin > 0.5, twin.nextafter(2 * twin), twin)
    flat[:5] = torch.tensor([torch.nan, torch.inf, -0.0, -twin[3], 0])
    patch = sketches.patch_between(twin, flat)

    assert 0 < len(patch) < flat.nbytes / 8
    assert sketches.digest_of(sketches.patched(twin, bytearray(patch))) == sketches.digest_of(flat)
    assert sketches.patch_between(twin, twin.clone()) == b""
    assert sketches.patch_between(twin, twin.flip(0)) is None


def test_the_bytes_of_a_patch_and_the_places_of_samples_never_change():
    patch = bytearray(zlib.compress(bytes([2, 1, 0, 0, 0, 1])))
    assert sketches.patched(torch.tensor([7, 7, 7], dtype=torch.int16), patch).tolist() == [8, 6, 135]
    assert Sketch.of(torch.arange(1000)).samples[:3].tolist() == [618, 236, 854]


@pytest.mark.parametrize("patch", [b"no zlib", zlib.compress(bytes(19_999)), zlib.compress(bytes(1 << 24))], ids=len)
def test_a_patch_cannot_be_larger_or_smaller_than_its_tensor(patch):
    with pytest.raises(Malformed, match="does not fit"):
        sketches.patched(drawn(), bytearray(patch))


def test_a_sketch_fits_only_the_same_values():
    flat = drawn()
    sketch = Sketch.read(bytearray(Sketch.of(flat, bytes(32)).blob()))
    one = torch.tensor([17])

    assert sketch.fits(flat * 1.0001)
    for other in (
        flat * 1.03,
        flat + 0.03,
        flat.flip(0),
        flat.index_fill(0, one, 50),
        flat.index_fill(0, one, torch.nan),
    ):
        assert not sketch.fits(other)
