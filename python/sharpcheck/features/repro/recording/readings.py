"""One line of output, said in both languages."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from sharpcheck.engine import numerics
from sharpcheck.engine.checks.comparison import Draft, Topic
from sharpcheck.features.repro import stand_ins
from sharpcheck.features.repro.recording.bindings import Unwritable
from sharpcheck.features.repro.script import Argument, Device, Phrase, Step, StepKind, Variable
from sharpcheck.model import events

_MOST_PRINTED = 8
_NUMBERS = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int64: "long",
    torch.int32: "int",
    torch.int16: "short",
    torch.int8: "sbyte",
    torch.uint8: "byte",
    torch.bool: "bool",
}


@dataclass(frozen=True)
class Reading:
    label: str
    csharp: str = ""
    python: str = ""
    values: tuple[Variable, ...] = ()
    expected: str | None = None
    rounding: float = 0.0

    def step(self) -> Step:
        if not self.csharp:
            csharp, python = f"Console.WriteLine({json.dumps(self.label)})", f"print({self.label!a})"
        else:
            label = json.dumps(self.label)[1:-1].replace("{", "{{").replace("}", "}}")
            shown = f"[{{{self.csharp}}}]" if self.csharp.startswith("string.Join") else f"{{{self.csharp}}}"
            csharp, python = f'Console.WriteLine($"{label}: {shown}")', f"print({self.label + ':'!a}, {self.python})"
        return replace(Step.of_code("print", csharp, python, self.values), has_effect=True)


NO_EXCEPTION = Reading("no exception")


def of_tensor(
    label: str,
    variable: Variable,
    view: events.TensorView,
    draft: Draft,
    sides: tuple[str, str] = ("«0»", "«0»"),
) -> Reading:
    """The first of its aspects that differs, in the order in which they are compared."""
    csharp, python = (f"{side}.grad" for side in sides) if draft.of_grad else sides
    values = (variable,)

    def of_property(name: str, expected: object) -> Reading:
        return Reading(f"{label}.{name}", f"{csharp}.{name}", f"{python}.{name}", values, str(expected))

    if draft.topic in (Topic.IS_LEAF, Topic.REQUIRES_GRAD):
        return of_property("is_leaf" if draft.topic is Topic.IS_LEAF else "requires_grad", draft.expected)
    if draft.topic is Topic.DEVICE:
        return of_property("device", draft.pytorch)
    ours, theirs = draft.values or (None, None)
    if draft.of_grad and (ours is None or theirs is None):
        return Reading(
            f"has {label}", f"{csharp} is not null", f"{python} is not None", values, str(theirs is not None)
        )
    if ours is None or theirs is None:
        raise Unwritable("its values were not kept")
    if ours.shape != theirs.shape:
        shape = f'string.Join(", ", {csharp}.shape)'
        return Reading(f"{label}.shape", shape, f"list({python}.shape)", values, str(list(theirs.shape)))
    if ours.dtype != theirs.dtype:
        return of_property("dtype", theirs.dtype)
    if ours.layout != theirs.layout:
        return of_property("is_sparse", theirs.is_sparse)
    if ours.is_sparse:
        csharp, python = f"{csharp}.to_dense()", f"{python}.to_dense()"
        ours, theirs = ours.to_dense(), theirs.to_dense()
    if ours.is_complex():
        csharp, python = f"{csharp}.view_as_real()", f"torch.view_as_real({python})"
        ours, theirs = (torch.view_as_real(side.resolve_conj()) for side in (ours, theirs))
    if ours.numel() > _MOST_PRINTED and ours.is_floating_point() and _reach_differs(ours, theirs):
        # It says more than one element does, above all of a random draw.
        label, csharp, python = f"largest in {label}", f"{csharp}.abs().max()", f"{python}.abs().max()"
        ours, theirs = ours.abs().max(), theirs.abs().max()
    elif ours.numel() > _MOST_PRINTED:
        arrays = numerics.as_array(ours), numerics.as_array(theirs)
        found = numerics.worst_of(*arrays, numerics.errors_of(*arrays))
        worst = tuple(found.index) if found else (0,) * ours.dim()
        index = str(list(worst))
        label, csharp, python, ours, theirs = label + index, csharp + index, python + index, ours[worst], theirs[worst]
    csharp += "" if view.data.is_cpu or ours.numel() == 1 else ".cpu()"
    python += ".item()" if ours.numel() == 1 else ".tolist()" if ours.dim() == 1 else ".flatten().tolist()"
    rounding = 1e-15 if ours.dtype is torch.float64 else 2e-7 if ours.is_floating_point() else 0.0
    return Reading(label, elements(csharp, ours), python, values, str(theirs.flatten().tolist()), rounding)


def _reach_differs(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    least, most = sorted(float(side.abs().max()) for side in (ours, theirs))
    return most > 1.1 * least


def elements(csharp: str, tensor: torch.Tensor) -> str:
    kind = _NUMBERS.get(tensor.dtype)
    csharp, kind = (csharp, kind) if kind else (f"{csharp}.to(torch.float32)", "float")
    return f"{csharp}.item<{kind}>()" if tensor.numel() == 1 else f'string.Join(", ", {csharp}.data<{kind}>())'


def of_saving(module: Variable, name: str, expected: bool) -> Reading:
    csharp, python = f"«0».state_dict().ContainsKey({json.dumps(name)})", f"{name!a} in «0».state_dict()"
    return Reading(f"{name} is in the state dict", csharp, python, (module,), str(expected))


def of_sharing(result: Variable, source: Variable, expected: bool) -> Reading:
    csharp = "«0».storage<byte>().data_ptr() == «1».storage<byte>().data_ptr()"
    kind = _NUMBERS.get(getattr(torch, source.facts.dtype.lower() if source.facts else "", torch.float32), "float")
    python = "«0».untyped_storage().data_ptr() == «1».untyped_storage().data_ptr()"
    return Reading("shares memory", csharp.replace("byte", kind), python, (result, source), str(expected))


def next_draw(device: torch.device, expected: str | None) -> Reading:
    csharp, python = (
        ("", "") if device.type == "cpu" else (f', device: torch.device("{device}")', f", device='{device}'")
    )
    return Reading(
        "next draw", f"torch.rand(1{csharp}).item<float>()", f"torch.rand(1{python}).item()", (), expected, 2e-7
    )


def seeded_twice(device: torch.device) -> Iterator[Step]:
    size, where = Argument("size", "Int64", 3), Argument("device", "Device", Device(str(device)), optional=True)
    for name in ("first", "second"):
        yield stand_ins.seed_step("torch", "manual_seed", 0)
        python = Phrase(f"torch.rand(3, device='{device}')")
        yield Step(StepKind.STATIC, "torch", "rand", None, (size, where), (Variable("Tensor", name),), python=python)
