"""Where a module's tensors are, and which of them are one object."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch

SlotKind: TypeAlias = Literal["parameter", "buffer", "non-persistent buffer"]


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Placement:
        return cls(tensor.device, tensor.dtype)


@dataclass(frozen=True)
class Grad:
    identity: Hashable
    placement: Placement
    is_zero: bool

    @classmethod
    def of(cls, tensor: torch.Tensor, identity: Hashable) -> Grad:
        return cls(identity, Placement.of(tensor), not tensor.is_meta and not tensor.detach().any().item())


@dataclass(frozen=True)
class Slot:
    """A name under which a module holds a tensor. Tied slots have equal identities."""

    name: str
    kind: SlotKind
    identity: Hashable
    placement: Placement
    requires_grad: bool
    is_leaf: bool
    grad: Grad | None = None
    attribute: Hashable = None  # equal for the names by which one module, used in two places, holds one tensor


@dataclass(frozen=True)
class Held:
    """A parameter that an optimizer holds, and the tensors of its state."""

    identity: Hashable
    state: Mapping[str, Placement]


@dataclass(frozen=True)
class Layout:
    slots: tuple[Slot, ...]
    optimizers: tuple[tuple[Held, ...], ...] = ()

    def __getitem__(self, name: str) -> Slot:
        for slot in self.slots:
            if slot.name == name:
                return slot
        raise KeyError(f"no parameter or buffer is named {name!r}; there are {[slot.name for slot in self.slots]}")

    def is_held(self, name: str, optimizer: int = 0) -> bool:
        """Whether the optimizer at this index would update the named parameter."""
        return any(held.identity == self[name].identity for held in self.optimizers[optimizer])


class SameObject:
    """Equal for one Python object. It keeps the object alive, since id() is reused."""

    def __init__(self, target: object) -> None:
        self._target = target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SameObject) and other._target is self._target

    def __hash__(self) -> int:
        return id(self._target)

    def __repr__(self) -> str:
        return f"<object at {id(self._target):#x}>"


class NewObject:
    """The identity of an object that a rule says will be made."""

    def __repr__(self) -> str:
        return "<new object>"


def layout_of(module: torch.nn.Module, *optimizers: torch.optim.Optimizer) -> Layout:
    """The present layout of a module, and of the optimizers that train it."""
    slots = []
    for path, owner in module.named_modules(remove_duplicate=False):
        prefix = f"{path}." if path else ""
        for name, parameter in owner.named_parameters(recurse=False, remove_duplicate=False):
            slots.append(_slot(prefix + name, "parameter", parameter, (SameObject(owner), name)))
        for name, buffer in owner.named_buffers(recurse=False, remove_duplicate=False):
            kind: SlotKind = "non-persistent buffer" if name in owner._non_persistent_buffers_set else "buffer"
            slots.append(_slot(prefix + name, kind, buffer, (SameObject(owner), name)))
    return Layout(tuple(slots), tuple(_held_by(optimizer) for optimizer in optimizers))


def layout_of_parameters(parameters: Iterable[tuple[str, torch.Tensor]]) -> Layout:
    """The layout of named parameters that need not belong to one module."""
    return Layout(tuple(_slot(name, "parameter", parameter, name) for name, parameter in parameters))


def _slot(name: str, kind: SlotKind, tensor: torch.Tensor, attribute: Hashable) -> Slot:
    grad = tensor.grad if kind == "parameter" and tensor.is_leaf else None
    return Slot(
        name,
        kind,
        SameObject(tensor),
        Placement.of(tensor),
        tensor.requires_grad,
        tensor.is_leaf,
        None if grad is None else Grad.of(grad, SameObject(grad)),
        attribute,
    )


def _held_by(optimizer: torch.optim.Optimizer) -> tuple[Held, ...]:
    return tuple(
        Held(
            SameObject(parameter),
            {
                name: Placement.of(value)
                for name, value in optimizer.state.get(parameter, {}).items()
                if isinstance(value, torch.Tensor)
            },
        )
        for group in optimizer.param_groups
        for parameter in group["params"]
    )
