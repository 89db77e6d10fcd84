"""TorchSharp.PyBridge, which reads and writes Python's checkpoints. The calls that it makes itself are not reported."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from sharpcheck.engine.mapping.persistence import Saved, load_module, saved_state
from sharpcheck.engine.mapping.table import Effect, ResultKind, Table
from sharpcheck.engine.twins import python_files
from sharpcheck.engine.twins.checkpoints import Checkpoint
from sharpcheck.engine.twins.errors import NotComputed
from sharpcheck.engine.twins.invocation import Invocation

rows = Table()

_MODULE, _OPTIMIZER = "PyBridge.PyBridgeModuleExtensions", "PyBridge.PyBridgeOptimizerExtensions"
_LOAD: dict[str, Any] = {"needs_content": True, "outcome": ResultKind.UNRELATED}
_SAVE: dict[str, Any] = {"needs_content": True, "effect": Effect.SAVE}


def _read(call: Invocation) -> Checkpoint:
    is_safe = python_files.is_for_safetensors(call.site)
    return python_files.safe_tensors(call.content) if is_safe else python_files.pickled(call.content)


rows.add(_MODULE, "load_py load_safetensors", lambda call: load_module(call, call["module"], _read(call)), **_LOAD)


@rows.row(_MODULE, "load_checkpoint", **_LOAD)
def _load_folder(call: Invocation) -> None:
    load_module(call, call["module"], python_files.in_folder(call.content, call.get("checkpointName")))


@rows.row("PyBridge.Safetensors", "LoadStateDict", needs_content=True)
@rows.row("PyBridge.PyTorchUnpickler", "UnpickleStateDict", needs_content=True)
def _load_state(call: Invocation) -> Checkpoint:
    if call.get("skipTensorRead"):
        raise NotComputed("PyTorch cannot leave the tensors of a checkpoint unread")
    state = _read(call)
    kept = call.get("keysToKeep", state)
    return Checkpoint({key: shape for key, shape in state.shapes.items() if key in kept}, state.__getitem__)


def _saved(read: Callable[[], Mapping[str, torch.Tensor]], state: dict[str, torch.Tensor]) -> Saved:
    try:
        return Saved(read(), state)
    except python_files.Unreadable as refusal:
        return Saved(None, state, f"{refusal}.")


rows.add(
    _MODULE,
    "save_py save_safetensors",
    lambda call: _saved(lambda: _read(call), saved_state(call, call["module"].state_dict())),
    **_SAVE,
)
rows.add("PyBridge.Safetensors", "SaveStateDict", lambda call: _saved(lambda: _read(call), call["stateDict"]), **_SAVE)


@rows.row("PyBridge.PyTorchPickler", "PickleStateDict", **_SAVE)
def _pickle(call: Invocation) -> Saved:
    if not isinstance(call["source"], dict):
        raise NotComputed("it is given a dictionary of the program's own class")
    return _saved(lambda: dict(_leaves(_read(call))), dict(_leaves(call["source"])))


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors, the numbers and the texts at any depth, each as a tensor."""
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, f"{path}.{key}" if path else str(key))
    elif isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, int | float | str):
        numbers = list(value.encode()) if isinstance(value, str) else value
        yield path, torch.tensor(numbers, dtype=torch.float64, device="cpu")


@rows.row(_OPTIMIZER, "load_py", **_LOAD)
def _load_optimizer(call: Invocation) -> None:
    optimizer, state = call["optim"], dict(_read(call))
    if not state.keys() >= {"state", "param_groups"}:
        raise python_files.Unreadable(f"{python_files.title(call.content)} is not an optimizer's state dict")
    optimizer.load_state_dict(state)
    # These choose among implementations, and the twin keeps to the plain one.
    for group in optimizer.param_groups:
        group.update(
            {
                name: optimizer.defaults[name]
                for name in ("foreach", "fused", "capturable")
                if name in group and name in optimizer.defaults
            }
        )


@rows.row(_OPTIMIZER, "save_py", **_SAVE)
def _save_optimizer(call: Invocation) -> Saved | None:
    """What the file holds is compared with the optimizer afterwards, as for TorchSharp's own format."""
    saved = _saved(lambda: _read(call), {})
    return saved if saved.csharp is None else None
