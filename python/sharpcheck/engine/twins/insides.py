"""Watches the functions inside a twin's call, where the program has other kernels or draws other numbers."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.overrides import TorchFunctionMode

from sharpcheck.engine.twins import doubts, kinks, old_kernels
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.registry import tensors_in

TF32_ROUNDING = 4 * torch.finfo(torch.float16).eps
"""It has as many digits as float16."""
_KINK_ULPS = {torch.float32: 32, torch.float64: 32, torch.float16: 2, torch.bfloat16: 2}

_RNNS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_ATTENTION = ("multi_head_attention_forward", "scaled_dot_product_attention")
_CUDNN = frozenset((*_RNNS, *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))))
_PRODUCTS = frozenset(
    (
        *("linear", "bilinear", "matmul", "__matmul__", "mm", "bmm", "addmm", "addmm_", "addbmm", "addbmm_"),
        *("baddbmm", "baddbmm_", "einsum", "tensordot", "inner", "cdist", "affine_grid", "cov", "corrcoef"),
        *("linalg_matmul", "linalg_multi_dot", "matrix_power", "linalg_matrix_power", "chain_matmul"),
        *(*_ATTENTION, *_CUDNN, *(f"{name}_cell" for name in _RNNS)),
    )
)
# For each, how many of the last dimensions share one draw.
_DROPOUTS = {"dropout": 0, "dropout1d": 1, "dropout2d": 2, "dropout3d": 3}
_MIX_DRAWS_IN = frozenset((*_DROPOUTS, *_RNNS, *_ATTENTION, "alpha_dropout", "feature_alpha_dropout"))

# On the CPU, MKL builds of libtorch made other values of the same generator state before this release.
_NEW_DRAWS = (2, 7)
_BERNOULLI = _MIX_DRAWS_IN | {"bernoulli", "bernoulli_"}
_REDRAWN = _BERNOULLI | {"exponential_", "multinomial", "gumbel_softmax", "randint", "randint_like", "random_"}
# Draws changed at some release from 2.11 to 2.14: `trunc_normal_` in every dtype, and these in half precision.
_NEWER_DRAWS = ((2, 11), (2, 14))
_REDRAWN_IN_HALF = {"uniform_", "kaiming_uniform_", "rand", "rand_like", "normal", "normal_", "randn", "randn_like"}


@dataclass(frozen=True)
class Dropout:
    """One that the twin has made as `source * mask`, so that the program's mask can take the place of its own."""

    source: torch.Tensor
    """A copy."""
    edge: GradientEdge | None
    mask: torch.Tensor
    result: torch.Tensor
    chance: float
    shared_dimensions: int
    is_given_source: bool
    """The call has its source as an argument, so that is the program's bit for bit."""
    is_in_place: bool


class Insides(TorchFunctionMode):
    def __init__(self, call: Invocation) -> None:
        super().__init__()
        self._call, self._platform = call, call.twin_globals.platform
        self._has_old_draws = self._platform.predates(_NEW_DRAWS)
        self._has_newer_draws = self._platform.may_straddle(*_NEWER_DRAWS)
        self._runs_layers = isinstance(call.receiver, torch.nn.Module) and bool(call.receiver._modules)
        self.uses_tf32 = False
        has_buffers = self._has_old_draws and isinstance(call.receiver, torch.nn.Module)
        self.buffers = [(each, each.detach().clone()) for each in call.receiver.buffers()] if has_buffers else []
        """With their values before the call, in case it must be made again with other draws."""
        self.begin_stretch()

    def begin_stretch(self) -> None:
        """These are about the call since its last callback."""
        self.dropouts: list[Dropout] = []
        self.may_draw_otherwise = self._has_newer_draws and self._call.site.name == "trunc_normal_"
        """It has called a function for which the program's libtorch draws other values."""
        self.mixes_draws_in = self.may_use_mkl = False

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        name, options = getattr(function, "__name__", ""), options or {}
        if name in kinks.NAMES and self._runs_layers:
            return self._with_kinks(function, arguments, options)
        is_old = self._has_old_draws and name in _REDRAWN and all(x.is_cpu for x in tensors_in([arguments, options]))
        with _as_mkl() if is_old and name in _BERNOULLI and self._call.twin_globals.draws_as_mkl else nullcontext():
            if name in _DROPOUTS and (is_old or self._platform.has_real_gpus) and _drops(arguments, options):
                result = self._dropout(function, arguments[0], options)
            else:
                result = function(*arguments, **options)
        self.mixes_draws_in |= name in _MIX_DRAWS_IN
        self.may_draw_otherwise |= is_old and all(each.is_cpu for each in tensors_in(result))
        self.may_use_mkl |= is_old and name in _BERNOULLI
        if name in _REDRAWN_IN_HALF and self._has_newer_draws:
            self.may_draw_otherwise |= result.dtype in (torch.float16, torch.bfloat16)
        if name in _PRODUCTS and self._platform.has_real_gpus and _allows_tf32(name):
            for each in tensors_in(result):
                if each.dtype is torch.float32 and self._call.twin_globals.is_on_gpu(each):
                    self.uses_tf32 = True
                    doubts.attach(each, doubts.Doubt(doubts.Kind.TF32))
        return result

    def _with_kinks(self, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        source, doubt = arguments[0], None
        if torch.is_grad_enabled() and source.requires_grad and source.dtype in _KINK_ULPS and not source.is_meta:
            rounding = _KINK_ULPS[source.dtype] * torch.finfo(source.dtype).eps
            doubt = kinks.doubt_about(function, arguments, options, max(rounding, self.uses_tf32 * TF32_ROUNDING / 2))
        result = function(*arguments, **options)
        if doubt is not None:
            doubts.attach(result, doubt)
        return result

    def _dropout(self, function: Any, source: torch.Tensor, options: dict[str, Any]) -> torch.Tensor:
        # This draws what the function would for the source.
        mask = function(torch.ones_like(source), **options | {"inplace": False})
        copy = source.detach().clone()
        edge = get_gradient_edge(source) if source.requires_grad and torch.is_grad_enabled() else None
        result = source.mul_(mask) if options["inplace"] else source * mask
        # dropout2d takes three dimensions as a batch of sequences.
        shared = 1 if (function.__name__, source.dim()) == ("dropout2d", 3) else _DROPOUTS[function.__name__]
        is_given = any(source is each for each in self._call.inputs)
        shared = 0 if source.dim() <= 2 and function.__name__ == "dropout2d" else shared
        self.dropouts.append(Dropout(copy, edge, mask, result, options["p"], shared, is_given, options["inplace"]))
        return result


def _as_mkl() -> old_kernels.Replacing:
    return old_kernels.Replacing(torch.ops.aten.bernoulli_.float, old_kernels.mkl_bernoulli_)


def _drops(arguments: Any, options: dict[str, Any]) -> bool:
    if not (options.get("training") and 0 < options["p"] < 1):
        return False
    source = arguments[0]
    return bool(source.is_floating_point() and source.layout is torch.strided and source.numel() and not source.is_meta)


def _allows_tf32(name: str) -> bool:
    """The events keep these flags as the program has them."""
    return bool(torch.backends.cuda.matmul.allow_tf32 or (name in _CUDNN and torch.backends.cudnn.allow_tf32))
