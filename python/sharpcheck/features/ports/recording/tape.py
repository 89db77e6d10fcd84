"""The graph of what one program computes in one step, with a copy of every value."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy
import torch
from torch.utils.weak import WeakIdKeyDictionary

from sharpcheck.features.ports.records import Array, Layer, Location, Node, NodeKind, Readout

# Past the first limit, what is decided or read out is still kept, and past the second only what gradients flow through.
_ROOMY_BYTES, _BYTES_WITH_OUTCOMES, _MOST_BYTES = 256 << 20, 512 << 20, 1024 << 20
_BYTES_OF_A_NODE = 2000
_LARGEST_DATA = 1 << 22
_WIDER = {torch.bfloat16: torch.float32, torch.float16: torch.float32, torch.complex32: torch.complex64}

_numbers = itertools.count()


def array_of(tensor: torch.Tensor) -> Array:
    """A copy on the CPU. A complex number becomes two real ones."""
    plain = tensor.detach()
    if plain.layout is not torch.strided:
        plain = plain.to_dense()
    plain = plain.dequantize() if plain.is_quantized else plain
    plain = plain.to("cpu", _WIDER.get(plain.dtype), copy=True, memory_format=torch.contiguous_format)
    return (torch.view_as_real(plain.resolve_conj()) if plain.is_complex() else plain.resolve_neg()).numpy()


def overwrite(tensor: torch.Tensor, value: Array) -> None:
    """Behind autograd's back, since a new version would break a backward that is still to come."""
    source = torch.from_numpy(numpy.require(value, requirements=["C", "W"]).reshape(value.shape))
    with torch.inference_mode(tensor.is_inference()):
        tensor.data.copy_(torch.view_as_complex(source) if tensor.is_complex() else source)


def has_values(tensor: torch.Tensor) -> bool:
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return not (tensor.is_meta or tensor.is_nested or is_wrapped or torch.nn.parameter.is_lazy(tensor))


@dataclass(slots=True)
class TensorOrigin:
    """What is remembered of a tensor for as long as it lives."""

    kind: NodeKind
    op: str = ""
    place: Location | None = None
    layer: Layer | None = None
    weights: tuple[int, ...] = ()
    is_weight: bool = False
    tape: int = -1
    index: int = 0
    version: int = 0


class Tape:
    def __init__(self, origins: WeakIdKeyDictionary | None = None) -> None:
        self.nodes: list[Node] = []
        self.origins = WeakIdKeyDictionary() if origins is None else origins
        self.number = next(_numbers)
        self.readouts: list[Readout] = []
        self.has_lost_readouts = False
        self._bytes = 0

    def has_room(self, is_tracked: bool, *, is_outcome: bool = False) -> bool:
        return self._bytes < (_MOST_BYTES if is_tracked else _BYTES_WITH_OUTCOMES if is_outcome else _ROOMY_BYTES)

    def read_out(self, tensor: torch.Tensor, origin: TensorOrigin, place: Location | None) -> None:
        if not self.has_room(False, is_outcome=True):
            self.has_lost_readouts = True
            return
        node = self.nodes[self.node_of(tensor, origin)]
        if node.value is None:
            node.value = array_of(tensor)
            self._bytes += node.value.nbytes
        self.readouts.append(Readout(place, node.index, node.value))

    def node_of(self, tensor: torch.Tensor, origin: TensorOrigin) -> int:
        """One is made if the tensor is older than this tape, or has been changed through another view."""
        if origin.tape == self.number and (origin.is_weight or origin.version == _version(tensor)):
            return origin.index
        inputs = [origin.index] if origin.tape == self.number else []
        base = self.origins.get(tensor._base) if inputs and tensor._base is not None else None
        if base is not None and base.tape == self.number:
            inputs.append(base.index)
        node = self.add(tensor, origin, inputs, [tensor.requires_grad] * len(inputs))
        node.is_older = not inputs
        return node.index

    def add(self, tensor: torch.Tensor, origin: TensorOrigin, inputs: Sequence[int], tracked: Sequence[bool]) -> Node:
        # A dataset, or a view of a large weight.
        is_bulk = origin.kind is not NodeKind.ACTIVATION and tensor.numel() > _LARGEST_DATA
        is_kept = has_values(tensor) and not (origin.is_weight or is_bulk or "empty" in origin.op)
        value = array_of(tensor) if is_kept else None
        kind = NodeKind.DATA if origin.kind is NodeKind.GRAD else origin.kind
        node = Node(len(self.nodes), origin.op, origin.place, origin.layer, kind, value, (), tuple(inputs))
        node.weights, node.tracked = origin.weights, tuple(tracked)
        self.nodes.append(node)
        self._bytes += _BYTES_OF_A_NODE + (0 if value is None else value.nbytes)
        self.origins[tensor] = replace(origin, tape=self.number, index=node.index, version=_version(tensor))
        return node


def ancestors(nodes: Sequence[Node], ends: Iterable[int | None], *, of_grads: bool = False) -> set[int]:
    """With the ends themselves. `of_grads` keeps to where their gradients flow."""
    found = {end for end in ends if end is not None}
    pending = list(found)
    while pending:
        node = nodes[pending.pop()]
        for index, is_tracked in zip(node.inputs, node.tracked, strict=True):
            if index not in found and (is_tracked or not of_grads):
                found.add(index)
                pending.append(index)
    return found


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version
