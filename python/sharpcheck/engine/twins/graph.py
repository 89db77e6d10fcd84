"""Keeps track of the parts of the twin's autograd graph that do not stand for the C# one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

_KEY = "sharpcheck_spoiled"
# Most runs never taint a node, and need not look at each one's metadata.
_has_spoiled = False


@dataclass
class TaintedLeaves:
    """The leaves whose grads pass through a call that was wrong or not replayed."""

    leaves: dict[int, torch.Tensor] = field(default_factory=dict)
    unknown: bool = False  # any leaf may be affected
    found: bool = False

    def __contains__(self, leaf: torch.Tensor) -> bool:
        return self.unknown or id(leaf) in self.leaves

    def absorb(self, other: "TaintedLeaves") -> None:
        self.leaves |= other.leaves
        self.unknown |= other.unknown
        self.found = True


def is_leaf(twin: torch.Tensor) -> bool:
    try:
        return twin.is_leaf
    except RuntimeError:
        # A view that was made under no_grad refuses to say, once its base has been changed.
        return True


def upstream_of(tensors: Iterable[torch.Tensor]) -> TaintedLeaves:
    """Everything that would get a grad through a call on these tensors."""
    roots = [tensor for tensor in tensors if tensor.requires_grad]
    upstream = TaintedLeaves({id(root): root for root in roots if is_leaf(root) or root.retains_grad}, found=True)
    for node in nodes(roots):
        if (leaf := getattr(node, "variable", None)) is not None:
            upstream.leaves[id(leaf)] = leaf
        elif _has_spoiled and _KEY in node.metadata:
            upstream.absorb(node.metadata[_KEY])
    return upstream


def taint(twin: torch.Tensor, upstream: TaintedLeaves) -> None:
    global _has_spoiled
    if not is_leaf(twin) and twin.grad_fn is not None:
        _has_spoiled = True
        _metadata(twin.grad_fn).setdefault(_KEY, TaintedLeaves()).absorb(upstream)


def tainted_below(roots: Iterable[torch.Tensor]) -> TaintedLeaves:
    """What a backward from these tensors cannot vouch for."""
    tainted = TaintedLeaves()
    for node in nodes(roots) if _has_spoiled else ():
        if _KEY in node.metadata:
            tainted.absorb(node.metadata[_KEY])
    return tainted


def _metadata(node: Any) -> dict[str, TaintedLeaves]:
    metadata: dict[str, TaintedLeaves] = node.metadata
    return metadata


def nodes(roots: Iterable[torch.Tensor]) -> Iterator[Any]:
    pending: list[Any] = [root.grad_fn for root in roots if not is_leaf(root)]
    seen = set(pending)
    while pending:
        node = pending.pop()
        yield node
        for child, _ in node.next_functions:
            if child is not None and child not in seen:
                seen.add(child)
                pending.append(child)
