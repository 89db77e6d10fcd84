"""What libtorch did otherwise in earlier releases. An entry counts only where it reproduces TorchSharp's values."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from sharpcheck.engine.twins.old_kernels import Replacing
from sharpcheck.engine.twins.platform import Release

_aten = torch.ops.aten

MISSING_KERNEL = re.compile(r"\"[^\"]+\" not implemented for '(\w+)'")
"""libtorch's own words for a dtype that it has no kernel for. Each release has more of them."""
DTYPE_NAMES = {
    **{"Half": torch.float16, "BFloat16": torch.bfloat16, "ComplexHalf": torch.complex32, "Bool": torch.bool},
    **{"Byte": torch.uint8, "Char": torch.int8, "Short": torch.int16, "Int": torch.int32, "Long": torch.int64},
    **{"ComplexFloat": torch.complex64, "ComplexDouble": torch.complex128},
}


@dataclass(frozen=True)
class Change:
    release: Release
    """The first with the new behaviour."""
    before: str
    as_before: Callable[[], AbstractContextManager[Any]]
    """Within it, PyTorch behaves in the old way."""


@contextmanager
def _plain_softmax_in_attention() -> Iterator[None]:
    with sdpa_kernel(SDPBackend.MATH), Replacing(_aten._safe_softmax.default, torch.softmax):
        yield


CHANGES = (
    Change((2, 5), "attention gave NaN, and not zeros, for a row that is wholly masked", _plain_softmax_in_attention),
)
