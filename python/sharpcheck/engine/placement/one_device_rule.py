"""Refuses a call that mixes two accelerators before it is made, because XLA would abort the process."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from sharpcheck.engine.mapping import Effect, Rule
from sharpcheck.engine.placement.relocation import Relocation
from sharpcheck.engine.twins import graph
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import tensors_in

# These copy between devices, read only the other tensor's shape, or leave the computing to later operators.
_MAY_MIX = frozenset(
    (
        *("to", "copy_", "type_as", "expand_as", "view_as", "reshape_as", "backward", "grad"),
        *("__set__", "_has_compatible_shallow_copy_type"),
    )
)


class CautiousRelocation(Relocation):
    """`end_step` is called after each optimizer step, for devices that put their work off."""

    def __init__(self, gpus: Sequence[torch.device], end_step: Callable[[], object]) -> None:
        super().__init__(gpus)
        self._end_step = end_step

    def run(self, rule: Rule, call: Invocation) -> Any:
        if rule.effect in (Effect.BACKWARD, Effect.STEP):
            _require_grads_beside(graph.upstream_of(tensors_in(call.inputs)).leaves.values())
        with _OneDevice():
            result = super().run(rule, call)
        if rule.effect is Effect.STEP:
            self._end_step()
        return result


class _OneDevice(TorchFunctionMode):
    """A module may hold tensors on many devices, so each of the functions that it calls is looked at."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if getattr(function, "__name__", "") not in _MAY_MIX:
            _require_one_device(tensors_in([arguments, options]))
        return function(*arguments, **(options or {}))


def _require_one_device(tensors: Iterable[torch.Tensor]) -> None:
    found = list(dict.fromkeys(tensor.device for tensor in tensors if tensor.device.type not in ("cpu", "meta")))
    if len(found) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {found[0]} and {found[1]}.")


def _require_grads_beside(leaves: Iterable[torch.Tensor]) -> None:
    """Autograd adds to a grad in native code."""
    for leaf in leaves:
        if leaf.grad is not None:
            _require_one_device((leaf, leaf.grad))
            if notes_of(leaf).stranded_at is not None and leaf.grad.device == leaf.device:
                raise Unmapped("a gradient was left on another device, where its twin cannot hold it")
