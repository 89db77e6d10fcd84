"""Refuses a call that mixes two accelerators before it is made, because XLA would abort the process."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from sharpcheck.engine.mapping import Effect, Rule
from sharpcheck.engine.placement.cpu_control import ControlledRelocation
from sharpcheck.engine.placement.relocation import Recorded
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


class CautiousRelocation(ControlledRelocation):
    """`sync` runs the work that the devices have put off. Results that are read before that can be wrong."""

    def __init__(self, gpus: Sequence[torch.device], party: str, sync: Callable[[], object]) -> None:
        super().__init__(gpus, party)
        self._sync = sync

    def expect(self, record: Recorded) -> None:
        """A call may have paused at a callback, and the checks write to the twins too."""
        super().expect(record)
        self._sync()

    def run(self, rule: Rule, call: Invocation) -> Any:
        if rule.effect in (Effect.BACKWARD, Effect.STEP):
            _require_grads_beside(graph.upstream_of(tensors_in(call.inputs)).leaves.values())
        try:
            with _OneDevice():
                return super().run(rule, call)
        finally:
            self._sync()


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
