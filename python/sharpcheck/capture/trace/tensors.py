"""A tensor's values and structure in a trace.

Its blob holds the elements in the order of memory, with no gaps and no repeats. So a view shares the blob of the
tensor that it reshapes, transposes or expands, and no stride can point outside of one.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch
from typing_extensions import Buffer

from sharpcheck.capture.trace.fields import Fields, Json, without_defaults
from sharpcheck.capture.trace.format import MAX_DIMENSIONS, MAX_EVENT_TENSOR_BYTES, Malformed, TraceError
from sharpcheck.capture.trace.sketches import Sketch, bytes_of
from sharpcheck.engine.twins.dimension_names import HAS_NAMED_TENSORS, has_names, unnamed

Store: TypeAlias = Callable[[Buffer], int]
Place: TypeAlias = Callable[[torch.device], torch.device]
"""Where a recorded device's tensors go."""

_DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, name)
    for name in (
        *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
        *("float16", "bfloat16", "float32", "float64", "complex32", "complex64", "complex128"),
    )
}
_DEVICE = re.compile(r"cpu|meta|cuda:(0|[1-9][0-9]?)")
# Gaps between elements are put back while they take no more than this many times the elements' own memory.
_WIDEST_SPREAD = 16


def device_named(name: str) -> torch.device:
    if not _DEVICE.fullmatch(name):
        raise Malformed("it names a device that the format does not have")
    return torch.device(name)


def home_of(fields: Fields) -> torch.device:
    """The device that the run had a tensor on."""
    is_dense = fields.get("form", str, "dense") == "dense"
    return device_named((fields if is_dense else fields.part("values")).get("device", str))


def is_plain(tensor: torch.Tensor) -> bool:
    """Only such a tensor may be left out of a trace."""
    is_special = tensor.is_nested or tensor.is_meta or tensor.is_quantized or tensor.is_complex() or has_names(tensor)
    return tensor.layout is torch.strided and not is_special and tensor.numel() > 0


def flattened(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """Its elements, on the CPU, as the blob of a tensor with these strides has them. It may share their memory."""
    tensor = tensor.detach().cpu() if tensor.device.type == "xla" else tensor.detach()
    if not (tensor.is_contiguous() and tensor.stride() == tuple(strides)):
        tensor = tensor[tuple(slice(None if stride else 1) for stride in strides)].permute(_memory_order(strides))
    return tensor.resolve_conj().resolve_neg().contiguous().cpu().view(-1)


def encode(tensor: torch.Tensor, store: Store) -> Json:
    if tensor.is_nested or tensor.layout not in (torch.strided, torch.sparse_coo):
        raise Malformed("the format has no nested tensors, and of the sparse ones only COO")
    if tensor.is_sparse:
        parts = {"indices": encode(tensor._indices(), store), "values": encode(tensor._values(), store)}
        return {"form": "sparse", "shape": list(tensor.shape), "coalesced": tensor.is_coalesced(), **parts}
    if tensor.is_quantized:
        return {"form": "quantized", "values": encode(tensor.int_repr(), store), **_quantizer(tensor, store)}
    if tensor.is_meta or not tensor.numel():
        return layout_of(tensor)
    flat = flattened(unnamed(tensor), tensor.stride())
    return layout_of(tensor) | {"data": store(bytes_of(flat))}


def layout_of(tensor: torch.Tensor) -> Json:
    """All of a dense tensor but its values."""
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in _DTYPES or not _DEVICE.fullmatch(device := str(tensor.device)):
        raise Malformed(f"the format has no tensors of {dtype} on {tensor.device}")
    names = list(tensor.names) if has_names(tensor) else None
    return {"dtype": dtype, "device": device, "shape": tensor.shape, "strides": tensor.stride()} | without_defaults(
        offset=tensor.storage_offset() or None,
        names=names,
        inference=tensor.is_inference(),
    )


def _quantizer(tensor: torch.Tensor, store: Store) -> Json:
    if tensor.qscheme() == torch.per_tensor_affine:
        return {"scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
    return {
        "axis": tensor.q_per_channel_axis(),
        "scales": encode(tensor.q_per_channel_scales(), store),
        "zero_points": encode(tensor.q_per_channel_zero_points(), store),
    }


def unexpanded(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The shape before it was expanded."""
    return [size if stride else min(size, 1) for size, stride in zip(shape, strides, strict=True)]


def _memory_order(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda dimension: -strides[dimension])


@dataclass(frozen=True)
class Omitted:
    """A dense tensor whose values a replay must compute."""

    sketch: Sketch
    patch: bytearray | None
    shape: list[int]
    strides: list[int]
    dtype: torch.dtype
    device: torch.device
    is_inference: bool

    def holding(self, flat: torch.Tensor) -> torch.Tensor:
        with torch.inference_mode(self.is_inference):
            return _unpack(bytes_of(flat), self.dtype, self.shape, self.strides, self.device)


class TensorReader:
    """Makes the tensors of one event. Each has memory of its own."""

    def __init__(self, blob: Callable[[int], bytearray], place: Place) -> None:
        self._blob, self._place = blob, place
        self._bytes_left = MAX_EVENT_TENSOR_BYTES

    def read_omitted(self, fields: Fields) -> tuple[torch.Tensor, Omitted]:
        """Zeros stand in for its values."""
        dtype, device, shape, strides = self._layout(fields)
        if "form" in fields or "names" in fields or dtype.is_complex or device.type == "meta" or 0 in shape:
            raise Malformed("a tensor of this kind cannot have a sketch")
        self._spend(shape, dtype)
        sketch, is_inference = Sketch.read(self._blob(fields.natural("sketch"))), fields.flag("inference")
        patch = self._blob(fields.natural("patch")) if "patch" in fields else None
        with torch.inference_mode(is_inference):
            zeros = torch.zeros((), dtype=dtype, device=device).expand(shape)
        return zeros, Omitted(sketch, patch, shape, strides, dtype, device, is_inference)

    def read(self, fields: Fields) -> torch.Tensor:
        form = fields.one_of("form", ("dense", "sparse", "quantized"), "dense")
        try:
            if form == "dense":
                return self._dense(fields)
            return self._sparse(fields) if form == "sparse" else self._quantized(fields)
        except TraceError:
            raise
        except (RuntimeError, ValueError, IndexError, TypeError) as error:
            reason, device = str(error).partition("\n")[0][:200], self._place(home_of(fields))
            if device.type == "xla":
                raise TraceError(f"a tensor of the trace cannot be put on {device} ({reason}). Use --on cpu.") from None
            raise Malformed(f"a tensor cannot be made ({reason})") from None

    def _layout(self, fields: Fields) -> tuple[torch.dtype, torch.device, list[int], list[int]]:
        dtype = _DTYPES[fields.one_of("dtype", _DTYPES)]
        device = self._place(device_named(fields.get("device", str)))
        shape, strides = _sizes(fields, "shape"), _sizes(fields, "strides")
        if len(shape) != len(strides):
            raise Malformed("a tensor's shape and strides differ in length")
        return dtype, device, shape, strides

    def _dense(self, fields: Fields) -> torch.Tensor:
        dtype, device, shape, strides = self._layout(fields)
        with torch.inference_mode(fields.flag("inference")):
            if device.type == "meta" or 0 in shape:
                tensor = torch.empty_strided(shape, strides, dtype=dtype, device="meta" if 0 not in shape else "cpu")
                tensor = tensor.to(device)
            else:
                self._spend(shape, dtype)
                tensor = _unpack(self._blob(fields.natural("data")), dtype, shape, strides, device)
            has_own_names = "names" in fields and HAS_NAMED_TENSORS
            return tensor.refine_names(*fields.list_of("names", str | None)) if has_own_names else tensor

    def _sparse(self, fields: Fields) -> torch.Tensor:
        indices, values = (self._dense(fields.part(name)) for name in ("indices", "values"))
        self._spend(shape := _sizes(fields, "shape"), values.dtype)
        with torch.inference_mode(values.is_inference()):
            is_coalesced = fields.flag("coalesced")
            return torch.sparse_coo_tensor(indices, values, shape, is_coalesced=is_coalesced, check_invariants=True)

    def _quantized(self, fields: Fields) -> torch.Tensor:
        values = self._dense(fields.part("values")).contiguous()
        if values.is_meta:
            raise Malformed("a quantized tensor has no values")
        if "axis" not in fields:
            scale, zero_point = fields.get("scale", float | int), fields.get("zero_point", int)
            return torch._make_per_tensor_quantized_tensor(values, scale, zero_point)
        scales, zero_points = (self._dense(fields.part(name)).contiguous() for name in ("scales", "zero_points"))
        axis = fields.natural("axis", values.dim() - 1)
        if scales.is_meta or zero_points.is_meta or not scales.shape == zero_points.shape == (values.shape[axis],):
            raise Malformed("a quantized tensor lacks a scale or a zero point for each channel")
        return torch._make_per_channel_quantized_tensor(values, scales, zero_points, axis)

    def _spend(self, shape: list[int], dtype: torch.dtype) -> None:
        self._bytes_left -= math.prod(shape) * dtype.itemsize
        if self._bytes_left < 0:
            raise Malformed(f"its tensors are over the limit of {MAX_EVENT_TENSOR_BYTES >> 30} GiB for one event")


def _sizes(fields: Fields, name: str) -> list[int]:
    if len(fields.get(name, list)) > MAX_DIMENSIONS:
        raise Malformed(f"a tensor is over the limit of {MAX_DIMENSIONS} dimensions")
    sizes = fields.list_of(name, int)
    if not all(0 <= size < 1 << 63 for size in sizes):
        raise Malformed(f"a tensor's {name} cannot be {sizes}")
    return sizes


def _unpack(
    blob: Buffer, dtype: torch.dtype, shape: list[int], strides: list[int], device: torch.device
) -> torch.Tensor:
    distinct, order = unexpanded(shape, strides), _memory_order(strides)
    count = math.prod(distinct)
    if (size := memoryview(blob).nbytes) != count * dtype.itemsize:
        raise Malformed(f"a tensor of {count * dtype.itemsize} bytes has a blob of {size}")
    packed = torch.frombuffer(blob, dtype=dtype).view([distinct[dimension] for dimension in order])
    values = packed.permute([order.index(dimension) for dimension in range(len(order))])
    span = 1 + sum((size - 1) * stride for size, stride in zip(distinct, strides, strict=True))
    # XLA's tensors have no strides.
    if span <= _WIDEST_SPREAD * count and device.type in ("cpu", "cuda"):
        tensor = torch.empty_strided(distinct, strides, dtype=dtype, device=device).copy_(values)
    else:
        tensor = values.to(device, copy=True)
    return tensor if distinct == shape else tensor.expand(shape)
