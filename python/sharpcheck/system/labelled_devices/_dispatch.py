"""Sees each op below autograd, so that a backward obeys it too: checks its devices, and labels its results."""

import weakref
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch.utils._python_dispatch import TorchDispatchMode

from sharpcheck.system.labelled_devices import _composites, _kernel_rules, generators
from sharpcheck.system.labelled_devices._device_rules import DeviceRule
from sharpcheck.system.labelled_devices._labels import (
    CPU,
    UNDECIDED,
    is_gpu,
    label_for,
    label_of,
    refuse_as_unsupported,
    require_supported_form,
    set_label,
    tensors_in,
)

Arguments: TypeAlias = dict[str, Any]

_C: Any = torch._C
_CPU_KERNEL = _C.DispatchKeySet(DispatchKey.CPU)
# A mode runs without these, and an op whose kernel conjugates a tensor on the way needs them.
_KEYS_OF_KERNELS = (DispatchKey.Conjugate, DispatchKey.Negative)
# Composites that CUDA checks as one op, or that read their tensors themselves.
_WHOLE = frozenset(
    {"copy", "convolution", "_convolution", "convolution_backward", "copy_sparse_to_sparse", "block_diag"}
)
# What the CPU's kernels say of something that CUDA's are likely to accept.
_LIMITS_OF_CPU = (
    *("not implemented for 'Half'", "not implemented for 'BFloat16'", "not implemented for 'ComplexHalf'"),
    *("support tensors of type: Half", "support tensors of type: ComplexHalf", "is not implemented on the CPU"),
    *("nansum on CPU does not support", "with arguments from the 'CPU' backend"),
)


class LabellingMode(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for key in _KEYS_OF_KERNELS:
            _C._dispatch_tls_set_dispatch_key_excluded(key, False)
        return _runner_of(op)(*args, **kwargs) if kwargs else _runner_of(op)(*args)


MODE = LabellingMode()


def _watched(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The ops that the function calls come to the mode too."""
    _C._push_on_torch_dispatch_stack(MODE)
    try:
        return function(*args, **kwargs)
    finally:
        _C._pop_torch_dispatch_stack(None)


@cache
def _runner_of(op: Any) -> Callable[..., Any]:
    if not isinstance(op, torch._ops.OpOverload) or op.namespace in ("profiler", "prim"):
        return op  # type: ignore[no-any-return]
    runner = _Op(op)
    if op.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd) and not runner.has_cpu_kernel:
        return runner.decompose
    # A view has its base's storage, and so its label.
    return op if op.is_view else _SPECIAL_OPS.get(runner.family, _Op.run).__get__(runner)


class _Op:
    def __init__(self, op: Any) -> None:
        self.op, schema = op, op._schema
        name = schema.name.partition("::")[2]
        self.family = name if name.endswith("__") else name.removesuffix("_")
        """What the op shares with its overloads and its in-place form."""
        self.has_cpu_kernel = op.has_kernel_for_dispatch_key(DispatchKey.CPU)
        self._names = [each.name for each in schema.arguments]
        self._is_composite = self.family not in _WHOLE and not self.has_cpu_kernel
        self._has_device = any(each.name == "device" and each.kwarg_only for each in schema.arguments)
        self._draws = torch.Tag.nondeterministic_seeded in op.tags or "generator" in self._names
        self._device_rule = DeviceRule(schema, self.family)
        self._kernel_rule = _kernel_rules.rule_for(self.family)

    def decompose(self, *args: Any, **kwargs: Any) -> Any:
        """Autograd does this before the mode is asked, except in inference mode."""
        tensors = tensors_in(args)
        if any(tensor.is_nested for tensor in tensors):
            return self.run(*args, **kwargs)
        # The views and writes inside it must be tracked, unless that has been done for the whole.
        is_tracked = self.op.has_kernel_for_dispatch_key(DispatchKey.ADInplaceOrView)
        with _C._SetExcludeDispatchKeyGuard(DispatchKey.ADInplaceOrView, is_tracked):
            return _watched(_composites.call, self.op, *args, **kwargs)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        tensors = tensors_in((*args, *kwargs.values()) if kwargs else args)
        labels = set(map(label_of, tensors))
        if self._has_device and (kwargs.get("device") is not None or not tensors):
            return self._create(labels, args, kwargs)
        if len(labels) == 1 or not labels:
            device = labels.pop() if labels else CPU
            if device is CPU and not self._draws:
                return self.op(*args, **kwargs)
            result = self._run_on(device, args, kwargs)
            # An op that writes a sparse tensor may give it another storage.
            _labelled(tensors if result is None else result, device)
            return result
        has_own_kernel = any(each.is_sparse or each.is_nested for each in tensors) and "_foreach" not in self.family
        if self._is_composite and not has_own_kernel:
            # CUDA checks the ops that it is made of.
            return _watched(self.op.redispatch, _CPU_KERNEL, *args, **kwargs)
        device = self._device_of(self._by_name(args, kwargs))
        for tensor in tensors:
            if (label := label_of(tensor)) is UNDECIDED:
                set_label(tensor, device)
            elif label is not device and tensor.requires_grad:
                _GradMover.attach(tensor)
        return _labelled(self._run_on(device, args, kwargs), device)

    def _by_name(self, args: Any, kwargs: Arguments) -> Arguments:
        return dict(zip(self._names, args, strict=False)) | kwargs

    def _device_of(self, arguments: Arguments) -> torch.device:
        node = _C._current_autograd_node()
        if self.family == "add" and node is not None and not hasattr(node, "variable"):
            # Autograd sums a tensor's grads before a `_GradMover` has brought them to its device.
            return next(filter(is_gpu, map(label_of, tensors_in(arguments.values()))), CPU)
        return self._device_rule.check(arguments)

    def _create(self, labels: set[torch.device], args: Any, kwargs: Arguments) -> Any:
        """For an op that is told on which device to put its result."""
        asked, is_pinned = kwargs.get("device") or CPU, kwargs.get("pin_memory")
        device = label_for(asked)
        # Python's bindings always say whether to pin. C++ leaves that out where it takes another tensor's options.
        if asked.type == "cpu" and is_pinned is None:
            device = next(filter(is_gpu, labels), CPU if CPU in labels else UNDECIDED)
        if is_gpu(device):
            if is_pinned:
                raise RuntimeError("Only dense CPU tensors can be pinned")
            if self._draws:
                return _watched(self.op.redispatch, _CPU_KERNEL, *args, **kwargs | {"device": device})
            kwargs["device"] = CPU
        if not is_pinned:
            return _labelled(self._run_on(device, args, kwargs), device)
        result = self._run_on(device, args, kwargs | {"pin_memory": False})
        result.untyped_storage().is_said_pinned = True
        return result

    def _run_on(self, device: torch.device, args: Any, kwargs: Arguments) -> Any:
        if not is_gpu(device):
            if self._draws and _gpu_generator_in(self._by_name(args, kwargs)):
                raise RuntimeError("Expected a 'cpu' device type for generator but found 'cuda'")
            return self.op(*args, **kwargs)
        try:
            if self._draws:
                return self._draw(device, self._by_name(args, kwargs))
            if self._kernel_rule:
                return self._kernel_rule(self.op, self._by_name(args, kwargs))
            return self.op(*args, **kwargs)
        except RuntimeError as error:
            message = str(error)
            if '_cuda"' not in message and any(sign in message for sign in _LIMITS_OF_CPU):
                refuse_as_unsupported(f"This use of {self.op.name()} ({message})")
            raise

    def _draw(self, device: torch.device, arguments: Arguments) -> Any:
        if self._is_composite or "generator" not in self._names:
            return _watched(self.op.redispatch, _CPU_KERNEL, **arguments)
        source = _gpu_generator_in(arguments)
        if source is None and arguments.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        with generators.drawing_from(source or torch.cuda.default_generators[device.index]) as host:  # type: ignore[arg-type]
            return (self._kernel_rule or _kernel_rules.call)(self.op, arguments | {"generator": host})

    def set_storage(self, target: Tensor, *args: Any, **kwargs: Any) -> Any:
        label = label_of(target)
        if args and label is not UNDECIDED and args[0].device.type != "meta" and args[0].device != label:
            raise RuntimeError(
                f'Attempted to set the storage of a tensor on device "{label}" to a storage on different device '
                f'"{args[0].device}".  This is no longer allowed; the devices must match.'
            )
        result = self.op(target, *args, **kwargs)
        return result if args else set_label(result, label)

    def pack_sequence(self, padded: Tensor, lengths: Tensor, *args: Any) -> Any:
        if is_gpu(label_of(lengths)):
            raise RuntimeError(
                f"'lengths' argument should be a 1D CPU int64 tensor, but got {lengths.dim()}D {lengths.device} tensor"
            )
        data, batch_sizes = self.op(padded, lengths, *args)
        return set_label(data, label_of(padded)), batch_sizes

    def put(self, target: Tensor, indices: Any, values: Tensor, accumulate: bool = False, *args: Any) -> Any:
        """Assigning one CPU value through a mask becomes masked_fill_, so the value need not be 0-dim."""
        masks = [each.dtype in (torch.bool, torch.uint8) and each.is_cuda for each in tensors_in([indices])]
        if masks == [True] and not accumulate and values.numel() == 1 and label_of(values) is CPU:
            values = values.reshape(())
        return self.run(target, indices, values, accumulate, *args)


_SPECIAL_OPS: dict[str, Any] = {
    "set": _Op.set_storage,
    "_pack_padded_sequence": _Op.pack_sequence,
    "_index_put_impl": _Op.put,
}


def _gpu_generator_in(arguments: Arguments) -> generators.GpuGenerator | None:
    given = arguments.get("generator")
    return None if given is None else generators.as_gpu_generator(given)


def _labelled(result: Any, device: torch.device) -> Any:
    if device is not CPU:
        for tensor in tensors_in(result if isinstance(result, tuple) else (result,)):
            if device is not UNDECIDED:
                require_supported_form(tensor)
            set_label(tensor, device)
    return result


class _GradMover:
    """Brings a grad to the device of a tensor that an op on another device has used, as autograd does for real ones."""

    __torch_unserializable__ = True

    def __init__(self, tensor: Tensor) -> None:
        self._leaf, self._label = weakref.ref(tensor) if tensor.is_leaf else None, label_of(tensor)

    @classmethod
    def attach(cls, tensor: Tensor) -> None:
        if not any(isinstance(hook, cls) for hook in (tensor._backward_hooks or {}).values()):
            tensor.register_hook(cls(tensor))

    def __call__(self, grad: Tensor | None) -> Tensor | None:
        leaf = self._leaf() if self._leaf else None
        return None if grad is None else grad.to(self._label if leaf is None else label_of(leaf))
