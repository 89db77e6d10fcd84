"""Saving and loading tensors, modules and optimizers."""

import copy
import hashlib
import io
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from sharpcheck.engine.mapping.convention import Convention, nothing
from sharpcheck.engine.mapping.table import Effect, ResultKind, Rule, Table
from sharpcheck.engine.twins import checkpoints, loads, optimizer_files, python_files
from sharpcheck.engine.twins.checkpoints import Checkpoint, is_readable
from sharpcheck.engine.twins.errors import NotComputed, Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.registry import tensors_in
from sharpcheck.model.content import Content

rows = Table()


@dataclass(frozen=True)
class Saved:
    """What TorchSharp has written, and what PyTorch would have."""

    csharp: Mapping[str, torch.Tensor] | None
    """None if the file cannot be read back."""
    pytorch: dict[str, torch.Tensor]
    refusal: str = ""


@dataclass(frozen=True)
class _OptimizerState:
    state_dict: dict[str, Any]


@dataclass(frozen=True)
class _OptimizerFile:
    length: int
    digest: bytes
    state: _OptimizerState


# The twin keeps what it would have written, under the bytes' hash, so that a difference in its state lasts.
_optimizer_files: deque[_OptimizerFile] = deque(maxlen=8)


def _save_in_memory(call: Invocation) -> None:
    torch.save(tensors_in(call.inputs), io.BytesIO())


SAVE_IN_MEMORY = Rule(_save_in_memory, Effect.SAVE)
"""For a save that has thrown, and left no file to compare."""


def _reads_input(*_: object) -> NoReturn:
    raise NotComputed("what it reads is taken as input")


# As a convention with no counterpart, so that coverage does not count them as mapped.
rows.add("torch.Tensor", "ReadBytesFromStream", Convention(_reads_input, _reads_input))
rows.add("torch.nn.Module", "Create", Convention(_reads_input, _reads_input))


def saved_state(call: Invocation, state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {key: each for key, each in state.items() if key not in call.get("skip", ())}


def load_module(call: Invocation, module: torch.nn.Module, checkpoint: Checkpoint) -> None:
    load = loads.Load(python_files.title(call.content), module, checkpoint, call.get("skip", ()))
    loads.load(load, call.get("strict", True), call.twins.dropped.share_again)
    call.twins.last_load = load


@rows.row("Module", "save", effect=Effect.SAVE, needs_content=True)
@rows.row("torch.nn.Module", "save_state_dict", effect=Effect.SAVE, needs_content=True)
def _save_module(call: Invocation) -> Saved:
    kept = saved_state(call, call.receiver.state_dict() if call.site.has_receiver else call["sd"])
    try:
        return Saved(checkpoints.state_dict(call.content), kept)
    except Unmapped as obstacle:
        # A stream may hold back some of its bytes, and a file cannot.
        if not obstacle.may_compute or call.get("location") is None or not all(map(is_readable, kept.values())):
            raise
        return Saved(None, kept)


@rows.row("Module", "load", needs_content=True, outcome=ResultKind.UNRELATED)
def _load_module(call: Invocation) -> None:
    load_module(call, call.receiver, checkpoints.state_dict(call.content))


@rows.row("TensorExtensionMethods", "Save", effect=Effect.SAVE, needs_content=True)
def _save_tensor(call: Invocation) -> Saved:
    return Saved({"tensor": checkpoints.tensor(call.content)}, {"tensor": call["tensor"]})


@rows.row("TensorExtensionMethods torch.Tensor", "Load", needs_content=True)
def _load_tensor(call: Invocation) -> torch.Tensor | None:
    if call.get("skip"):
        raise NotComputed("PyTorch cannot skip a tensor in a stream")
    loaded, target = checkpoints.tensor(call.content), call.get("tensor")
    if target is None:
        return loaded
    if (loaded.shape, loaded.dtype) != (target.shape, target.dtype):
        raise NotComputed("PyTorch cannot load into a tensor of another shape or dtype")
    with torch.no_grad():
        target.copy_(loaded)
    return None


@rows.row("torch torch.Tensor", "save", effect=Effect.SAVE, needs_content=True)
def _archive_tensor(call: Invocation) -> Saved:
    tensor = call.receiver if call.site.has_receiver else call.values[0]
    return Saved({"tensor": checkpoints.archived_tensor(call.content)}, {"tensor": tensor})


rows.add("torch torch.Tensor", "load", lambda call: checkpoints.archived_tensor(call.content), needs_content=True)
rows.add("Optimizer", "state_dict", lambda call: _OptimizerState(call.receiver.state_dict()))

# What these hold is compared after each of the optimizer's calls.
rows.add(
    "torch.optim.Optimizer.StateDictionary",
    "get_State get_Options get_StateIndexRef",
    nothing,
    effect=Effect.HOUSEKEEPING,
)


@rows.row("Optimizer", "save_state_dict", effect=Effect.SAVE, needs_content=True)
def _save_optimizer(call: Invocation) -> None:
    if call.content is None or call.content.source is None:
        raise Unmapped("its bytes cannot be read: only files and memory streams can")
    state = _OptimizerState(copy.deepcopy(call.receiver.state_dict()))
    _optimizer_files.appendleft(_OptimizerFile(call.content.size, _digest(call.content, call.content.size), state))


@rows.row("Optimizer", "load_state_dict", needs_content=True)
def _load_optimizer(call: Invocation) -> None:
    if (state := call.get("state_dict")) is None:
        content = checkpoints.present(call.content)
        state = next((file.state for file in _optimizer_files if _digest(content, file.length) == file.digest), None)
    if state is not None:
        call.receiver.load_state_dict(copy.deepcopy(state.state_dict))
        return
    if not optimizer_files.has_known_layout(kind := call.raw_receiver.type):
        raise NotComputed("the checkpoint was not saved lately in this run, so PyTorch has none to load")
    call.receiver.load_state_dict(optimizer_files.read(kind, content).state_dict_for(call.receiver))


def _digest(content: Content, length: int) -> bytes:
    return hashlib.sha256(content.read(length)).digest()
