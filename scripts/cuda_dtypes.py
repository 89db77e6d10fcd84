"""Compares the virtual GPUs' dtypes with PyTorch's OpInfo database, or derives their table of dtypes from it.

PyTorch's CI holds the database to real GPUs, but only this far: some sample runs in each dtype that it lists, and some
sample fails in each that it omits. Those samples require grad, and complex32 is tried only where it is listed.
"""

import argparse
import random
import sys
import types
import unittest
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from sharpcheck.system import devices

devices.install(1)
# The database's test helpers derive a class from this package's, and nothing here uses that class.
sys.modules.setdefault("expecttest", types.SimpleNamespace(TestCase=unittest.TestCase))

import torch  # noqa: E402
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.testing._internal.opinfo.core import OpInfo, SampleInput  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves, tree_map_only  # noqa: E402

TABLE = Path(__file__).parent.parent / "python/sharpcheck/system/devices/native/dtype_table.inc"

INTEGERS = {torch.uint8: "Byte", torch.int8: "Char", torch.int16: "Short", torch.int32: "Int", torch.int64: "Long"}
DTYPES = {
    torch.bool: "Bool",
    **INTEGERS,
    **{torch.float16: "Half", torch.bfloat16: "BFloat16", torch.float32: "Float", torch.float64: "Double"},
    **{torch.complex32: "ComplexHalf", torch.complex64: "ComplexFloat", torch.complex128: "ComplexDouble"},
}
WIDER = {
    torch.bool: torch.uint8,
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.complex32: torch.complex64,
}
MOST_TRACED_SAMPLES = 20


@dataclass(frozen=True)
class Pair:
    op: OpInfo
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"{self.op.full_name} in {self.dtype}"

    def is_listed(self, device: str) -> bool:
        return self.dtype in self.op.supported_dtypes(device)

    @property
    def is_verified(self) -> bool:
        """Whether PyTorch's CI tests what the database says of it."""
        is_skipped = any(
            getattr(each, "test_name", None) == "test_dtypes" and each.active_if and each.device_type in (None, "cuda")
            for each in self.op.decorators
        )
        return not is_skipped and (self.dtype != torch.complex32 or self.is_listed("cuda"))

    def samples(self, with_grad: bool) -> Iterator[SampleInput]:
        requires_grad = with_grad and (self.dtype.is_floating_point or self.dtype.is_complex)
        return iter(self.op.sample_inputs("cuda", self.dtype, requires_grad=requires_grad))

    def run(self, sample: SampleInput) -> Any:
        return self.op(sample.input, *sample.args, **sample.kwargs)

    def errors(self, with_grad: bool = False) -> Iterator[Exception | None]:
        """What each sample throws on a virtual GPU."""
        try:
            for sample in self.samples(with_grad):
                try:
                    self.run(sample)
                    yield None
                except Exception as error:
                    yield error
        except Exception as error:
            yield error


class Outcome(Enum):
    RUNS = "listed, and runs"
    UNSUPPORTED = "listed, and reported as a limit of the virtual GPUs"
    WRONGLY_REFUSED = "listed, and wrongly refused"
    REFUSED = "omitted, and refused"
    REFUSED_AS_UNSUPPORTED = "omitted, and reported as a limit of the virtual GPUs"
    REFUSED_WITH_GRAD = "omitted, and refused only where the inputs require grad"
    UNVERIFIED = "omitted with no test behind that, and runs"
    WRONGLY_ACCEPTED = "omitted, and wrongly accepted"


WRONG = (Outcome.WRONGLY_REFUSED, Outcome.WRONGLY_ACCEPTED)


def outcome_of(pair: Pair) -> Outcome:
    if pair.is_listed("cuda") and None in pair.errors():
        return Outcome.RUNS
    errors = list(pair.errors())
    is_limit = any(devices.is_unsupported(str(each)) for each in errors)
    if pair.is_listed("cuda"):
        return Outcome.UNSUPPORTED if is_limit else Outcome.WRONGLY_REFUSED
    if any(errors):
        return Outcome.REFUSED_AS_UNSUPPORTED if is_limit else Outcome.REFUSED
    if not pair.is_verified:
        return Outcome.UNVERIFIED
    return Outcome.REFUSED_WITH_GRAD if any(pair.errors(with_grad=True)) else Outcome.WRONGLY_ACCEPTED


def compare(pairs: Iterable[Pair], shown: Sequence[Outcome]) -> bool:
    outcomes = defaultdict(list)
    for pair in pairs:
        outcomes[outcome_of(pair)].append(pair)
    for outcome in Outcome:
        print(f"{len(outcomes[outcome]):5} {outcome.value}")
        for pair in outcomes[outcome] if outcome in shown else ():
            print(f"        {pair}")
    return not any(outcomes[outcome] for outcome in WRONG)


class Kernel(NamedTuple):
    family: str
    reduction: str
    dtype: torch.dtype


@cache
def has_cpu_kernel(name: str) -> bool:
    """The table governs only those. An op such as `abs` reaches its kernel through its form with `out`."""
    packet = getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, each).name() for each in packet.overloads()] if packet else []
    with_kernel = torch._C._dispatch_get_registrations_for_dispatch_key("CPU")
    return name == "convolution" or not set(overloads).isdisjoint(with_kernel)


def kernel_of(op: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Kernel | None:
    """None unless the call has one dtype, as `dtype_of_call` in dtype_rules.cpp decides it."""
    named = dict(zip((each.name for each in op._schema.arguments), arguments, strict=False)) | options
    values = [each for value in named.values() for each in (value if isinstance(value, list) else [value])]
    tensors = [each for each in values if isinstance(each, torch.Tensor)]
    family = op._schema.name.partition("::")[2]
    if not has_cpu_kernel(family) or not tensors or not all(each.is_cuda and each.numel() for each in tensors):
        return None
    dtype = tensors[0].dtype
    if named.get("dtype") not in (None, dtype) or any(
        each.dtype not in (dtype, torch.int64, torch.bool) for each in tensors
    ):
        return None
    reduction = named.get("reduce")
    family = family if family.endswith("__") else family.removesuffix("_")
    return Kernel(family, reduction if isinstance(reduction, str) else "", dtype)


def converted(values: Any, dtypes: dict[torch.dtype, torch.dtype]) -> Any:
    return tree_map_only(torch.Tensor, lambda each: each.to(dtypes.get(each.dtype, each.dtype)), values)


class Tracer(TorchDispatchMode):
    """Notes the kernels that a pair needs. It asks the CPU itself about them, so the present table has no say."""

    def __init__(self, pair: Pair) -> None:
        super().__init__()
        self.pair = pair
        self.called: set[Kernel] = set()
        self.run_by_cpu: set[Kernel] = set()
        self.missing_on_cpu: set[Kernel] = set()

    def __torch_dispatch__(self, op: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        if kernel := kernel_of(op, arguments, options):
            self.called.add(kernel)
            if kernel.dtype in WIDER and kernel not in self.missing_on_cpu:
                self._ask_cpu(kernel, op, *tree_map_only(torch.Tensor, torch.Tensor.cpu, (arguments, options)))
            if kernel in self.missing_on_cpu and self.pair.is_listed("cuda"):
                # So that the sample goes on to its other kernels.
                narrower = {WIDER[kernel.dtype]: kernel.dtype, torch.complex64: torch.complex32}
                arguments = converted(arguments, {kernel.dtype: WIDER[kernel.dtype]})
                return converted(op(*arguments, **options), narrower)
        return op(*arguments, **options)

    def _ask_cpu(self, kernel: Kernel, op: Any, arguments: Any, options: Any) -> None:
        try:
            op(*arguments, **options)
            self.run_by_cpu.add(kernel)
        except Exception as error:
            if any(sign in str(error) for sign in ("not implemented for '", "support tensors of type")):
                self.missing_on_cpu.add(kernel)


def trace_of(pair: Pair) -> Tracer:
    tracer, samples = Tracer(pair), []
    has_backward = pair.op.supports_autograd and pair.dtype in pair.op.supported_backward_dtypes("cuda")
    with suppress(Exception):
        samples = list(pair.samples(with_grad=has_backward and pair.is_listed("cuda")))
    for sample in random.Random(0).sample(samples, min(len(samples), MOST_TRACED_SAMPLES)):
        with suppress(Exception), tracer:
            if roots := [each for each in tree_leaves(pair.run(sample)) if getattr(each, "requires_grad", False)]:
                roots[0].backward(torch.ones_like(roots[0]))
    return tracer


def derive(pairs: Iterable[Pair]) -> tuple[set[Kernel], set[Kernel]]:
    """The kernels that CUDA lacks, and those that only CUDA has."""
    # Every kernel that both devices have takes the other dtypes on both, or on neither.
    pairs = [pair for pair in pairs if pair.dtype in INTEGERS or pair.dtype in WIDER]
    traced = [trace_of(pair) for pair in pairs if pair.is_listed("cuda") or pair.is_verified]
    listed = [each for each in traced if each.pair.is_listed("cuda")]
    on_cuda = set().union(*(each.called for each in listed))
    on_cpu = set().union(*(each.run_by_cpu for each in traced))
    missing = set()
    for trace in traced:
        pair, suspects = trace.pair, trace.called - on_cuda
        # What the CPU's list omits too may fail in code that the devices share, such as autograd's.
        is_cudas_doing = pair.is_listed("cpu") or (
            pair.dtype in INTEGERS and Pair(pair.op, torch.int64).is_listed("cpu")
        )
        if is_cudas_doing and len(suspects) == 1:
            missing |= suspects
        # Without these rows, the CPU kernel's refusal would be taken for a limit of the virtual GPUs.
        missing |= {each for each in (suspects & trace.missing_on_cpu) - on_cpu if each.dtype.is_floating_point}
    return missing, set().union(*(each.missing_on_cpu for each in listed))


def table_of(missing: set[Kernel], only_on_cuda: set[Kernel]) -> str:
    def dtypes(kernels: set[Kernel], family: str, reduction: str) -> str:
        return ", ".join(f"k{name}" for dtype, name in DTYPES.items() if (family, reduction, dtype) in kernels)

    rows = [
        f'{{"{row[0]}", "{row[1]}", {{{dtypes(missing, *row)}}}, {{{dtypes(only_on_cuda, *row)}}}}},\n'
        for row in sorted({kernel[:2] for kernel in missing | only_on_cuda})
    ]
    heading = (
        f"// Written by `scripts/cuda_dtypes.py --write`, from the OpInfo database of PyTorch {torch.__version__}.\n"
        "// An op, its reduction, the dtypes that CUDA lacks, and the dtypes that CUDA has and the CPU lacks.\n"
    )
    return heading + "".join(rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="write the table, which then needs a build")
    parser.add_argument("--sample", type=int, metavar="N", help="compare only N pairs of each kind, from a fixed seed")
    parser.add_argument("--verbose", action="store_true", help="name every pair that neither runs nor is refused")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    pairs = [Pair(op, dtype) for op in op_db for dtype in DTYPES]
    if options.write:
        TABLE.write_text(table_of(*derive(pairs)))
        return 0
    if options.sample:
        # Few pairs differ between the devices, and those matter most.
        kinds = defaultdict(list)
        for pair in pairs:
            kinds[pair.is_listed("cpu"), pair.is_listed("cuda")].append(pair)
        pairs = [
            pair for kind in kinds.values() for pair in random.Random(0).sample(kind, min(options.sample, len(kind)))
        ]
    shown = set(Outcome) - {Outcome.RUNS, Outcome.REFUSED} if options.verbose else WRONG
    return 0 if compare(pairs, list(shown)) else 1


if __name__ == "__main__":
    sys.exit(main())
