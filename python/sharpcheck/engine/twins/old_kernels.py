"""Kernels as earlier releases of libtorch had them, and a way to put one in the place of today's."""

from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch.utils._python_dispatch import TorchDispatchMode

# MKL's generator MCG31m1.
_MULTIPLIER, _MODULUS = 1132489760, 2**31 - 1
# `random_` takes 32 bits only for a range below 2**28, so two ranges with no common factor are needed to show them all.
_RANGES = (2**27, 33)


class Replacing(TorchDispatchMode):
    def __init__(self, op: Any, old: Callable[..., Any]) -> None:
        super().__init__()
        self._op, self._old = op, old

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is not self._op and op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            # In inference mode nothing has taken it apart yet.
            with self:
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs or {})
        return (self._old if op is self._op else op)(*args, **kwargs or {})


def mkl_bernoulli_(tensor: torch.Tensor, p: float = 0.5, *, generator: torch.Generator | None = None) -> torch.Tensor:
    """What builds with MKL drew on the CPU before 2.7: one number seeds a generator of MKL's, which gives the rest."""
    states = numpy.array([_next_32_bits(generator or torch.default_generator) % _MODULUS or 1], numpy.int64)
    while len(states) < tensor.numel():
        states = numpy.concatenate([states, states * pow(_MULTIPLIER, len(states), _MODULUS) % _MODULUS])
    uniform = states[: tensor.numel()].astype(numpy.float32) * numpy.float32(1 / _MODULUS)
    return tensor.copy_(torch.from_numpy(uniform < numpy.float32(p)).view(tensor.shape))


def _next_32_bits(generator: torch.Generator) -> int:
    state, remainders = generator.get_state(), []
    for end in _RANGES:
        generator.set_state(state)
        remainders.append(int(torch.randint(end, (), generator=generator, device="cpu")))
    return next(bits for bits in range(remainders[0], 2**32, _RANGES[0]) if bits % _RANGES[1] == remainders[1])
