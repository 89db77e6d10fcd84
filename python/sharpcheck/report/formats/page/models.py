"""Arranges a history's modules as trees, names their tensors, and tells which of them each finding is about."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from sharpcheck.model.findings import Finding
from sharpcheck.model.history import ITSELF, History, ListedTensor, Module, TensorSlot

_MODEL_OF_PORT = re.compile(r"(?P<type>\w+)@(?P<line>[0-9]{1,9})(#(?P<number>[0-9]{1,9}))?(\.|$)")


@dataclass(eq=False)
class ModuleNode:
    id: int
    name: str
    module: Module
    parent: ModuleNode | None
    children: list[ModuleNode] = field(default_factory=list)
    same_as: ModuleNode | None = None
    """Where this module has its first place, if it has several."""

    @property
    def lineage(self) -> list[ModuleNode]:
        return [self] if self.parent is None else [*self.parent.lineage, self]

    @property
    def path(self) -> str:
        return ".".join(each.name for each in self.lineage[1:])

    @property
    def size(self) -> int:
        """The number of elements in its parameters."""
        own = sum(math.prod(each.shape) for each in self.module.tensors if not each.is_buffer)
        return 0 if self.same_as else own + sum(child.size for child in self.children)


class Models:
    def __init__(self, history: History, program: str) -> None:
        self._history = history
        self._marks = {(each.code, each.file or program, each.line): each for each in history.marks}
        self.nodes: dict[int, ModuleNode] = {}
        self.roots: list[ModuleNode] = []
        modules = history.modules
        inner = {child for module in modules.values() for _, child in module.children}
        # Where a part points back at its owner, neither is outermost. The owner is seen later.
        for identity in (*(each for each in modules if each not in inner), *reversed(modules)):
            if identity not in self.nodes:
                self.roots.append(self._grow(identity, modules[identity].type, None))
        totals, seen = Counter(root.name for root in self.roots), Counter[str]()
        for root in self.roots:
            seen[root.name] += 1
            root.name += f" #{seen[root.name]}" if totals[root.name] > 1 else ""
        self.held: dict[TensorSlot, ListedTensor] = {
            TensorSlot(identity, each.name): each
            for identity, node in self.nodes.items()
            for each in node.module.tensors
        }
        self._by_name: dict[str, list[TensorSlot]] = {}
        for slot in self.held:
            self._by_name.setdefault(self.name_of(slot), []).append(slot)

    def root_of(self, slot: TensorSlot) -> ModuleNode | None:
        node = None if slot.module is None else self.nodes.get(slot.module)
        return None if node is None else node.lineage[0]

    def name_of(self, slot: TensorSlot) -> str:
        node = None if slot.module is None else self.nodes.get(slot.module)
        return f"{node.path}.{slot.name}" if node and node.path else slot.name

    def slot_named(self, text: str) -> TensorSlot | None:
        """By any name that findings use. None where it would fit several."""
        name, _, device = text.partition(" on ")
        roots, name = self._roots_in(name.removesuffix(".grad"))
        # A rank's findings leave out the wrapper of its model.
        found = self._by_name.get(name) or self._by_name.get(f"module.{name}", [])
        found = [slot for slot in found if self.root_of(slot) in roots]
        if len(found) > 1 and device in self._history.devices:
            # Replicas have the same names, and are told apart as in `0.weight.grad on cuda:1`.
            found = [slot for slot in found if self._last_devices.get(slot) == self._history.devices.index(device) + 1]
        return found[0] if len(found) == 1 else None

    def subjects_of(self, finding: Finding) -> tuple[ModuleNode | None, list[TensorSlot]]:
        """The module that it happened in, and the tensors that it is about."""
        if (mark := self._marks.get((finding.code, finding.file, finding.line))) is not None:
            slots = [each for each in mark.slots if each in self.held]
            if slots or mark.module in self.nodes:
                return None if mark.module is None else self.nodes.get(mark.module), slots
        # Findings about ports, replicas and ranks are made after the call, and have only names.
        node = self._node_named(finding.module) if finding.module else None
        named = [self.slot_named(name) for item in finding.items for name in item.subject.split("+")]
        # Where a result differs first, the grads that are listed after it are only its effects.
        return node, [slot for slot in dict.fromkeys(named) if slot is not None and named[0] is not None]

    def _node_named(self, text: str) -> ModuleNode | None:
        roots, path = self._roots_in(text)
        found = [node for node in self.nodes.values() if node.path == path and node.lineage[0] in roots]
        found = found or [root for root in roots if root.module.type == path]
        return found[0] if len(found) == 1 else None

    def _roots_in(self, name: str) -> tuple[list[ModuleNode], str]:
        """The models that a name may be in, and the rest of it. A port's can begin as `Sequential@11#2.` does."""
        if (prefix := _MODEL_OF_PORT.match(name)) is None:
            return self.roots, name
        made_there = [root for root in self.roots if root.module.line == int(prefix["line"]) and root.size]
        alike = [root for root in made_there if root.module.type == prefix["type"]] or made_there
        return alike[int(prefix["number"] or 1) - 1 :][:1], name[prefix.end() :]

    @cached_property
    def _last_devices(self) -> dict[TensorSlot, int]:
        rows, last = self._history.rows, self._history.moments[-1]
        return {row.slot: last.device_of(index) for index, row in enumerate(rows) if row.part == ITSELF}

    def _grow(self, identity: int, name: str, parent: ModuleNode | None) -> ModuleNode:
        node = ModuleNode(identity, name, self._history.modules[identity], parent, same_as=self.nodes.get(identity))
        if node.same_as is None:
            self.nodes[identity] = node
            known = (each for each in node.module.children if each[1] in self._history.modules)
            node.children = [self._grow(child, child_name, node) for child_name, child in known]
        return node
