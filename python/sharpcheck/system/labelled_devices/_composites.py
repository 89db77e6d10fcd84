"""The composite ops that take another path on CUDA: dropout, attention, the RNNs and a few more.

The rules are those of attention.cpp, cudnn_rnn.cpp and fused_graph.cpp in devices/native.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch.nn.attention import SDPBackend
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from sharpcheck.system.labelled_devices._labels import is_gpu, label_of, refuse_as_unsupported, tensors_in

Arguments: TypeAlias = dict[str, Any]

_C: Any = torch._C
_aten = torch.ops.aten
_NARROW = (torch.float16, torch.bfloat16)
_ALIGNED_BYTES = 16
_LARGEST_FLASH_HEAD, _LARGEST_CUDNN_HEAD = 256, 128


class _Kernel(NamedTuple):
    """One that CUDA runs in place of several differentiable ops."""

    name: str
    second_derivative_error: str
    backward_error: str | None = None


_RNN = _Kernel(
    "CudnnRnn",
    "the derivative for '_cudnn_rnn_backward' is not implemented. "
    "Double backwards is not supported for CuDNN RNNs due to limitations in the CuDNN API.",
)
_EVALUATING_RNN = _RNN._replace(backward_error="cudnn RNN backward can only be called in training mode")


@cache
def register() -> Any:
    """Gives the library, which holds the registrations."""
    library = torch.library.Library("aten", "IMPL")
    for op in _ON_GPU:
        library.impl(op, partial(call, op), "AutogradCPU")
    return library


def call(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Runs a composite op as CUDA does, if one of its tensors is on a GPU."""
    if op not in _ON_GPU or not any(is_gpu(label_of(each)) for each in tensors_in(args)):
        return op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    defaults = {each.name: each.default_value for each in op._schema.arguments}
    return _ON_GPU[op](op, defaults | dict(zip(defaults, args, strict=False)) | kwargs)


def _decomposed(op: Any, arguments: Arguments) -> Any:
    return op._op_dk(DispatchKey.CompositeImplicitAutograd, **arguments)


@contextmanager
def _set(get: Callable[[], bool], put: Callable[[bool], None], value: bool) -> Iterator[None]:
    before = get()
    put(value)
    try:
        yield
    finally:
        put(before)


def _dropout(op: Any, arguments: Arguments) -> Any:
    source, chance, is_training = arguments.values()
    if is_training and 0 < chance < 1 and source.numel():
        return _aten.native_dropout(source, chance, is_training)[0]
    return _decomposed(op, arguments)


def _ctc_loss(op: Any, arguments: Arguments) -> Any:
    """PyTorch's C++ moves the targets and the lengths itself, which does nothing where a device is only a label."""
    device = arguments["log_probs"].device
    return _decomposed(op, tree_map_only(Tensor, lambda each: each.to(device), arguments))


def _meshgrid(op: Any, arguments: Arguments) -> Any:
    if len({each.device for each in arguments["tensors"]}) > 1:
        raise RuntimeError("meshgrid expects all tensors to have the same device")
    return _decomposed(op, arguments)


def _tensor_split(op: Any, arguments: Arguments) -> Any:
    if (places := arguments["tensor_indices_or_sections"]).is_cuda:
        raise RuntimeError(
            f"tensor_split expected tensor_indices_or_sections to be on cpu, but it's on {places.device}"
        )
    return _decomposed(op, arguments)


def _fft(op: Any, arguments: Arguments) -> Any:
    if arguments["self"].dtype in (torch.float16, torch.complex32):
        refuse_as_unsupported("An FFT in half precision")
    return _decomposed(op, arguments)


def _rnn(op: Any, arguments: Arguments) -> Any:
    source, states = next(iter(arguments.values())), tensors_in([arguments["hx"]])
    for kind, tensors in (("parameter", arguments["params"]), ("hidden", states)):
        for tensor in tensors:
            if tensor.device != source.device:
                raise RuntimeError(
                    f"Input and {kind} tensors are not at the same device, found input tensor at {source.device} "
                    f"and {kind} tensor at {tensor.device}"
                )

    def compute(arguments: Arguments) -> Any:
        with _set(_C._get_mkldnn_enabled, _C._set_mkldnn_enabled, False):
            return _decomposed(op, arguments)

    has_cudnn_dtype = source.dtype in (torch.float16, torch.float32, torch.float64)
    if not (torch.backends.cudnn.enabled and has_cudnn_dtype and source.numel()):
        return compute(arguments)
    for kind, tensors in (("parameter", arguments["params"]), ("hidden", states)):
        for tensor in tensors:
            if tensor.dtype != source.dtype:
                raise RuntimeError(
                    f"Input and {kind} tensors are not the same dtype, found input tensor with {source.dtype} "
                    f"and {kind} tensor with {tensor.dtype}"
                )
    for name, state in zip(("hx", "cx"), states, strict=False):
        if not state.is_contiguous():
            raise RuntimeError(f"rnn: {name} is not contiguous")
    return _as_fused(_RNN if arguments["train"] else _EVALUATING_RNN, compute, arguments)


def _attention(op: Any, arguments: Arguments) -> Any:
    query, mask, backend = arguments["query"], arguments["attn_mask"], _backend_for(**arguments)

    def with_math(arguments: Arguments) -> Any:
        with (
            _set(_C._get_flash_sdp_enabled, _C._set_sdp_use_flash, False),
            _set(_C._get_math_sdp_enabled, _C._set_sdp_use_math, True),
        ):
            return _decomposed(op, arguments)

    def in_kernels_layout(arguments: Arguments) -> Tensor:
        values: Tensor = with_math(arguments)
        return values.new_empty_strided(values.shape, _strides_of_result(backend, query, values.shape)).copy_(values)

    if backend == SDPBackend.MATH:
        return with_math(arguments)
    if mask is not None:
        if backend == SDPBackend.EFFICIENT_ATTENTION and mask.dtype == torch.float32 and query.dtype in _NARROW:
            raise RuntimeError("invalid dtype for bias - should match query's dtype")
        if arguments["is_causal"]:
            # The fused kernels take a mask and `is_causal` together, and the math backend does not.
            past = mask.new_ones((query.size(2), arguments["key"].size(2)), dtype=torch.bool).tril()
            mask = mask.logical_and(past) if mask.dtype == torch.bool else mask.where(past, -torch.inf)
            arguments |= {"attn_mask": mask, "is_causal": False}
    kernel = _Kernel(
        f"ScaledDotProduct{backend.name.title().replace('_', '')}",
        f"derivative for aten::_scaled_dot_product_{backend.name.lower()}_backward is not implemented",
    )
    return _as_fused(kernel, in_kernels_layout, arguments)


def _backend_for(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None, is_causal: bool, enable_gqa: bool, **_: Any
) -> SDPBackend:
    fitting = {SDPBackend.MATH: _C._get_math_sdp_enabled()}
    parts = (query, key, value)
    if (
        all(each.is_cuda and each.dtype == query.dtype and each.dim() == 4 and not each.is_nested for each in parts)
        and all(each.numel() and each.size(0) == query.size(0) for each in parts)
        and query.size(3) == key.size(3)
        and (attn_mask is None or attn_mask.dim() > 0)
    ):
        size, value_size, is_narrow = query.size(3), value.size(3), query.dtype in _NARROW
        is_dense = all(each.stride(3) == 1 for each in parts) and (attn_mask is None or attn_mask.stride(-1) == 1)
        is_aligned = all(each * query.element_size() % _ALIGNED_BYTES == 0 for each in (size, value_size))
        has_equal_heads = query.size(1) == key.size(1) == value.size(1)
        has_groups = enable_gqa and all(query.size(1) % each.size(1) == 0 for each in (key, value))
        fitting[SDPBackend.FLASH_ATTENTION] = (
            _C._get_flash_sdp_enabled()
            and (is_narrow and attn_mask is None and size == value_size <= _LARGEST_FLASH_HEAD)
            and (not is_causal or query.size(2) == key.size(2))
            and (has_equal_heads or (has_groups and key.size(1) == value.size(1)))
            and (is_dense or size == 1)
        )
        fitting[SDPBackend.EFFICIENT_ATTENTION] = (
            _C._get_mem_efficient_sdp_enabled()
            and (is_narrow or query.dtype == torch.float32)
            and (is_aligned and has_equal_heads and is_dense)
        )
        fitting[SDPBackend.CUDNN_ATTENTION] = (
            _C._get_cudnn_sdp_enabled()
            and (is_narrow and is_aligned and max(size, value_size) <= _LARGEST_CUDNN_HEAD)
            and (attn_mask is None or (attn_mask.dim() in (2, 4) and not attn_mask.requires_grad))
            and ((has_equal_heads or has_groups) and is_dense)
        )
    for backend in map(SDPBackend, _C._get_sdp_priority_order()):
        if fitting.get(backend):
            return backend
    raise RuntimeError("No available kernel. Aborting execution.")


def _strides_of_result(backend: SDPBackend, query: Tensor, shape: torch.Size) -> tuple[int, ...]:
    _, heads, length, size = shape
    if backend == SDPBackend.EFFICIENT_ATTENTION:
        return length * heads * size, size, heads * size, 1
    # The others follow the query's layout. Flash attention first pads the query, and then returns a slice.
    if padding := -size % (_ALIGNED_BYTES // query.element_size()):
        return heads * length * (size + padding), length * (size + padding), size + padding, 1
    return torch.empty_like(torch.empty_strided(shape, query.stride(), device="meta")).stride()


def _as_fused(kernel: _Kernel, compute: Callable[[Arguments], Any], arguments: Arguments) -> Any:
    """As with CUDA's fused kernels, the backward needs the first result, and there is no second derivative."""
    if not torch.is_grad_enabled() or _C._are_functorch_transforms_active():
        return compute(arguments)
    return _through(_results_of(kernel.name), kernel, compute(_through(_FusedInputs, kernel, arguments)))


@cache
def _results_of(kernel: str) -> type:
    """Autograd's messages name a function by its class."""
    return type(kernel, (_FusedResults,), {})


def _through(function: Any, kernel: _Kernel, values: Any) -> Any:
    """Replaces each tensor that requires grad with an alias, whose grad reaches it through the function."""
    leaves, structure = tree_flatten(values)
    places = [at for at, each in enumerate(leaves) if isinstance(each, Tensor) and each.requires_grad]
    if places:
        for at, alias in zip(places, function.apply(kernel, *(leaves[at] for at in places)), strict=True):
            leaves[at] = alias
    return tree_unflatten(leaves, structure)


class _FusedInputs(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, kernel: _Kernel, *tensors: Tensor) -> tuple[Tensor, ...]:
        context.kernel = kernel
        context.set_materialize_grads(False)
        return tuple(each.detach() for each in tensors)

    @staticmethod
    def backward(context: Any, *grads: Tensor | None) -> Any:
        if not torch.is_grad_enabled():
            return None, *grads
        failing = context.kernel._replace(backward_error=context.kernel.second_derivative_error)
        return None, *_through(_FusedResults, failing, grads)


class _FusedResults(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, kernel: _Kernel, *tensors: Tensor) -> tuple[Tensor, ...]:
        aliases = _FusedInputs.forward(context, kernel, *(each.data for each in tensors))
        context.save_for_backward(aliases[0])
        return aliases

    @staticmethod
    def backward(context: Any, *grads: Tensor | None) -> Any:
        _ = context.saved_tensors  # Raises if it has been written since.
        if context.kernel.backward_error:
            raise RuntimeError(context.kernel.backward_error)
        return None, *grads


_ON_GPU: dict[Any, Callable[[Any, Arguments], Any]] = {
    _aten.dropout.default: _dropout,
    **dict.fromkeys((_aten.ctc_loss.IntList, _aten.ctc_loss.Tensor), _ctc_loss),
    **{
        getattr(_aten, f"fft_{kind}fft{dimensions}").default: _fft
        for kind in ("", "i", "r", "ir", "h", "ih")
        for dimensions in ("", "2", "n")
    },
    **dict.fromkeys((_aten.meshgrid.default, _aten.meshgrid.indexing), _meshgrid),
    _aten.tensor_split.tensor_indices_or_sections: _tensor_split,
    _aten.scaled_dot_product_attention.default: _attention,
    **{op: _rnn for each in (_aten.lstm, _aten.gru, _aten.rnn_tanh, _aten.rnn_relu) for op in (each.input, each.data)},
}
