"""Draws dropout's masks as the run's virtual GPUs did, from the generator states in the trace.

Most draws can simply be taken from a call's result. A mask is not in the result, and the backward needs it.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from sharpcheck.engine.twins.registry import tensors_in
from sharpcheck.system.labelled_devices.generators import GPU_STATE, OFFSET_STEP, host_state

Arguments: TypeAlias = tuple[Any, ...]

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
# Each of these makes one draw, if it draws at all.
_DRAWS: dict[Any, Callable[[Arguments, dict[str, Any]], Any]] = {
    **{getattr(functional, name): lambda _, options: options["training"] and options["p"] for name in _DROPOUTS},
    functional.multi_head_attention_forward: lambda arguments, options: options["training"] and arguments[10],
    functional.scaled_dot_product_attention: lambda _, options: options.get("dropout_p"),
}


class Masks(TorchFunctionMode):
    def __init__(self, gpu_of: Callable[[torch.device], torch.device | None]) -> None:
        """`gpu_of` gives the run's GPU for a twin's device."""
        super().__init__()
        self._gpu_of = gpu_of
        self._recorded: dict[torch.device, tuple[int, int]] = {}
        self._positions: dict[torch.device, tuple[int, int]] = {}

    def follow(self, generators: dict[torch.device, torch.Tensor]) -> None:
        """Go on from where the run's generators were at an event."""
        for device, state in generators.items():
            if len(state) == GPU_STATE.size:
                self._recorded[device] = GPU_STATE.unpack(bytes(state.tolist()))
        self._positions = dict(self._recorded)

    def __torch_function__(self, function: Any, types: Any, arguments: Arguments = (), options: Any = None) -> Any:
        options = options or {}
        if function in _DRAWS and _DRAWS[function](arguments, options):
            device = tensors_in([arguments, options])[0].device
            if (gpu := self._gpu_of(device)) in self._positions:
                seed, offset = self._positions[gpu]
                self._positions[gpu] = (seed, offset + OFFSET_STEP)
                with torch.random.fork_rng(devices=[]):
                    torch.set_rng_state(host_state(seed, offset))
                    return _on_host(function, arguments, options, device)
        return function(*arguments, **options)


def _on_host(function: Any, arguments: Arguments, options: dict[str, Any], device: torch.device) -> Any:
    def moved(value: Any, target: torch.device | str) -> Any:
        if isinstance(value, tuple):
            return tuple(moved(each, target) for each in value)
        return value.to(target) if isinstance(value, torch.Tensor) else value

    pure = {name: moved(value, "cpu") for name, value in options.items() if name != "inplace"}
    result = moved(function(*moved(arguments, "cpu"), **pure), device)
    return arguments[0].copy_(result) if options.get("inplace") else result
