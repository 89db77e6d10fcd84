"""Where CUDA's kernels take other dtypes or options than the CPU's, as in devices/native's rules and adaptations."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from sharpcheck.system import devices
from sharpcheck.system.labelled_devices._labels import tensors_in

Arguments: TypeAlias = dict[str, Any]
Rule: TypeAlias = Callable[[Any, Arguments], Any]
"""Makes an op's call on a GPU."""

_TABLE = Path(devices.__file__).with_name("native") / "dtype_table.inc"
_ROW = re.compile(r'\{"(\w+)", "(\w*)", \{(.*?)\}, \{(.*?)\}\}')
_NAMES = {
    **{torch.bool: "Bool", torch.uint8: "Byte", torch.int8: "Char", torch.int16: "Short", torch.int32: "Int"},
    **{torch.int64: "Long", torch.float16: "Half", torch.bfloat16: "BFloat16", torch.float32: "Float"},
    **{torch.float64: "Double", torch.complex32: "ComplexHalf"},
}
_NARROW = (torch.float16, torch.bfloat16)
# As CUDA's messages have them. The matrix products share kernels.
_KERNELS = {"mm": "addmm", "addbmm": "addmm", "bmm": "baddbmm"}
_CPU_ONLY = ("histogram", "_histogramdd_bin_edges", "_histogramdd_from_bin_cts", "_histogramdd_from_bin_tensors")


def rule_for(family: str) -> Rule | None:
    """None for most ops, whose kernels are alike."""
    if family in _CPU_ONLY:
        return _refuse
    return _ADAPTATIONS.get(family) or (partial(_by_table, family) if family in _table() else None)


def _refuse(op: Any, _: Arguments) -> None:
    raise NotImplementedError(f"Could not run '{op.name()}' with arguments from the 'CUDA' backend.")


@cache
def _table() -> dict[str, dict[str, tuple[list[str], list[str]]]]:
    """For each op and reduction, the dtypes that CUDA lacks, and those that only it has."""
    table: dict[str, dict[str, tuple[list[str], list[str]]]] = defaultdict(dict)
    for family, reduction, missing, extra in _ROW.findall(_TABLE.read_text()):
        table[family][reduction] = re.findall(r"k(\w+)", missing), re.findall(r"k(\w+)", extra)
    return dict(table)


def _by_table(family: str, op: Any, arguments: Arguments) -> Any:
    reduction = arguments.get("reduce")
    missing, extra = _table()[family].get(reduction if isinstance(reduction, str) else "", ((), ()))
    tensors = tensors_in(arguments.values())
    name = _NAMES.get(dtype := tensors[0].dtype) if tensors else None
    if (name not in missing and name not in extra) or not _has_one_dtype(op, arguments, dtype):
        return call(op, arguments)
    if name in missing:
        raise NotImplementedError(f"\"{_KERNELS.get(family, family)}_cuda\" not implemented for '{name}'")
    wide = torch.uint8 if dtype == torch.bool else torch.promote_types(dtype, torch.float32)
    # An angle goes from complex to real.
    across = {torch.float32: torch.float16} if dtype == torch.complex32 else {}
    if arguments.get("dtype") is not None:
        arguments["dtype"] = wide
    return _call_converted(op, arguments, {dtype: wide}, {wide: dtype} | across)


def _has_one_dtype(op: Any, arguments: Arguments, dtype: torch.dtype) -> bool:
    """False if promotion may choose another kernel, or if a tensor is empty, since kernels then return early."""
    return arguments.get("dtype") in (None, dtype) and all(
        tensor.dtype in (dtype, torch.int64, torch.bool) and (tensor.numel() > 0 or parameter.is_out)
        for parameter in op._schema.arguments
        for tensor in tensors_in([arguments.get(parameter.name)])
    )


def call(op: Any, arguments: Arguments) -> Any:
    return op(**arguments)


def _call_converted(
    op: Any, arguments: Arguments, inputs: dict[torch.dtype, torch.dtype], results: dict[torch.dtype, torch.dtype]
) -> Any:
    converted = tree_map_only(Tensor, lambda each: each.to(inputs.get(each.dtype, each.dtype)), arguments)
    result = call(op, converted)
    originals = {}
    for parameter in op._schema.arguments:
        # Batch norm's schema does not say that it writes its statistics.
        if (parameter.alias_info and parameter.alias_info.is_write) or parameter.name.startswith("running_"):
            original, written = arguments.get(parameter.name), converted.get(parameter.name)
            if isinstance(original, Tensor) and original is not written:
                originals[id(written)] = original.resize_(written.shape).copy_(written)

    def restored(each: Tensor) -> Tensor:
        return originals[id(each)] if id(each) in originals else each.to(results.get(each.dtype, each.dtype))

    return tree_map_only(Tensor, restored, result)


def _norm_of_one_dtype(op: Any, arguments: Arguments) -> Any:
    """Only the CPU's layer norm and group norm take float32 weights for a narrower input."""
    source = arguments["input"]
    for each in tensors_in([arguments["weight"], arguments["bias"]]):
        if each.dtype != source.dtype and source.numel():
            names = (_NAMES.get(dtype, dtype) for dtype in (source.dtype, each.dtype))
            raise RuntimeError("expected scalar type {} but found {}".format(*names))
    return call(op, arguments)


def _batch_norm(op: Any, arguments: Arguments) -> Any:
    """cuDNN and the CPU want the statistics in the weight's dtype, and CUDA's own kernel takes them in any."""
    source = arguments["input"].dtype
    weight, bias, statistics = (getattr(arguments[name], "dtype", None) for name in ("weight", "bias", "running_mean"))
    if statistics in (None, weight or source) or not source.is_floating_point:
        return call(op, arguments)
    is_narrow = source in _NARROW
    cpu_takes_it = weight is None and is_narrow and statistics == torch.float32
    has_bad_weight = weight not in (None, source) and not (is_narrow and weight == torch.float32)
    suits_cudnn = not is_narrow or (source, weight) == (torch.float16, torch.float32)
    goes_to_cudnn = weight and bias and arguments["input"].dim() >= 3 and suits_cudnn and torch.backends.cudnn.enabled
    if cpu_takes_it or has_bad_weight or goes_to_cudnn or statistics is None:
        return call(op, arguments)
    wide = torch.float32 if is_narrow else source
    return _call_converted(op, arguments, {source: wide, statistics: wide}, {wide: source})


def _least_squares(op: Any, arguments: Arguments) -> Any:
    if arguments.get("driver") not in (None, "gels"):
        raise RuntimeError("torch.linalg.lstsq: `driver` other than `gels` is not supported on CUDA")
    return call(op, arguments | {"driver": "gels"})


def _histogram(op: Any, arguments: Arguments) -> Any:
    """Only CUDA counts integers."""
    dtype = arguments["self"].dtype
    if dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
        return _by_table("histc", op, arguments)
    return _call_converted(op, arguments, {dtype: torch.float64}, {torch.float64: dtype})


_ADAPTATIONS: dict[str, Rule] = {
    "native_layer_norm": _norm_of_one_dtype,
    "native_group_norm": _norm_of_one_dtype,
    "native_batch_norm": _batch_norm,
    "linalg_lstsq": _least_squares,
    # cuSOLVER's drivers are ways to reach the same result.
    "_linalg_svd": lambda op, arguments: _by_table("_linalg_svd", op, arguments | {"driver": None}),
    "histc": _histogram,
}
