"""The devices that an op accepts together, with CUDA's messages. These are devices/native/device_rules.cpp's rules."""

from enum import Enum, auto
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from sharpcheck.system.labelled_devices._labels import CPU, UNDECIDED, is_gpu, label_of, tensors_in


class Placement(Enum):
    """Where an argument may be, other than on the op's device."""

    NOWHERE_ELSE = auto()
    CPU_SCALAR = auto()
    ANY_SCALAR = auto()
    CPU = auto()
    ANYWHERE = auto()


_BINARY_WITH_SCALARS = frozenset(
    (
        *("add", "sub", "rsub", "mul", "div", "floor_divide", "fmod", "remainder", "pow"),
        *("eq", "ne", "ge", "gt", "le", "lt", "maximum", "minimum", "fmax", "fmin"),
        *("logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor"),
        *("bitwise_left_shift", "bitwise_right_shift", "__lshift__", "__ilshift__", "__rshift__", "__irshift__"),
        *("atan2", "copysign", "heaviside", "hypot", "xlogy", "special_xlog1py", "special_zeta"),
    )
)
# TensorIterator checks these too, in its own words.
_ITERATING = frozenset(
    (
        *("addcdiv", "addcmul", "lerp", "where", "binomial", "index_fill", "_index_put_impl"),
        *("binary_cross_entropy", "mse_loss", "smooth_l1_loss"),
    )
)
_EXEMPTIONS = {
    Placement.CPU_SCALAR: "addcmul.tensor2 lerp.weight where.condition where.self where.other "
    "_fused_adagrad.lr _fused_adam.lr _fused_adamw.lr _fused_sgd.lr",
    Placement.ANY_SCALAR: "_index_put_impl.values",
    Placement.CPU: "index.indices",
    Placement.ANYWHERE: "fill.value index_fill.value masked_fill.value _index_put_impl.indices bernoulli.p copy.src "
    "copy_sparse_to_sparse.src _nested_from_padded.cpu_nested_shape_example",
}
_PLACEMENTS = {name: placement for placement, names in _EXEMPTIONS.items() for name in names.split()}
_SAME_DEVICE = "Expected all tensors to be on the same device, but"


class _Operand(NamedTuple):
    name: str
    placement: Placement
    tensor: Tensor
    label: torch.device


class DeviceRule:
    def __init__(self, schema: Any, family: str) -> None:
        self._family, self._name = family, schema.name.partition("::")[2]
        self._is_binary = family in _BINARY_WITH_SCALARS or "_polynomial_" in family
        self._iterates = self._is_binary or family in _ITERATING
        # Outputs come first, as in PyTorch's checks.
        self._placements = {
            each.name: self._placement_of(each) for each in sorted(schema.arguments, key=lambda each: not each.is_out)
        }

    def check(self, arguments: dict[str, Any]) -> torch.device:
        """The device that the op runs on. Raises what CUDA would for a mix that it refuses."""
        operands = [
            _Operand(name, placement, tensor, label)
            for name, placement in self._placements.items()
            if placement is not Placement.ANYWHERE
            for tensor in tensors_in([arguments.get(name)])
            if (label := label_of(tensor)) is not UNDECIDED
            and (placement is not Placement.ANY_SCALAR or tensor.dim() > 0)
        ]
        # What may be on the CPU does not put an undecided tensor there.
        deciding = [each for each in operands if each.label is not CPU or each.placement is not Placement.CPU]
        if not deciding:
            return next((label for label in map(label_of, tensors_in(arguments.values())) if is_gpu(label)), UNDECIDED)
        leader = next((each for each in deciding if self._iterates and each.label is not CPU), deciding[0])
        # `where` moves its CPU scalars to the GPU itself. TensorIterator can pass a kernel only one.
        scalars_left = 3 if self._family == "where" else 1
        for each in operands:
            if each.label is leader.label or (each.label is CPU and each.placement is Placement.CPU):
                continue
            is_scalar = each.label is CPU and each.placement is Placement.CPU_SCALAR and each.tensor.dim() == 0
            scalars_left -= 1
            if not is_scalar or scalars_left < 0:
                self._refuse(leader, each)
        if self._family == "masked_fill" and leader.label is CPU and len(tensors_in(arguments.values())) == 3:
            raise RuntimeError("masked_fill_: Expected inputs to be on same device")
        return leader.label

    def _placement_of(self, parameter: Any) -> Placement:
        if parameter.alias_info is not None and parameter.alias_info.is_write:
            return Placement.NOWHERE_ELSE
        if self._is_binary:
            return Placement.CPU_SCALAR
        return _PLACEMENTS.get(f"{self._family}.{parameter.name}", Placement.NOWHERE_ELSE)

    def _refuse(self, leader: _Operand, stray: _Operand) -> NoReturn:
        if stray.placement is Placement.CPU:
            message = f"indices should be either on cpu or on the same device as the indexed tensor ({leader.label})"
        elif self._family == "masked_fill":
            message = (
                f"expected self and mask to be on the same device, but got mask on {stray.label} "
                f"and self on {leader.label}"
            )
        elif self._family in ("convolution", "_convolution") and CPU in (leader.label, stray.label):
            kinds = leader.tensor.type(), stray.tensor.type()
            message = f"Input type ({kinds[0]}) and {stray.name} type ({kinds[1]}) should be the same"
        elif self._iterates:
            message = f"{_SAME_DEVICE} found at least two devices, {leader.label} and {stray.label}!"
        else:
            message = (
                f"{_SAME_DEVICE} got {stray.name} is on {stray.label}, different from other tensors on {leader.label} "
                f"(when checking argument in method wrapper_CUDA_{self._name})"
            )
        raise RuntimeError(message)
