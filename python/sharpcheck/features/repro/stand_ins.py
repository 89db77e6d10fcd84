"""Steps that the program did not take: made-up tensors, seeds, and the calls that a Sequential makes."""

from typing import Any

from sharpcheck.features.repro.script import (
    Argument,
    Array,
    Device,
    Phrase,
    Place,
    Script,
    Step,
    StepKind,
    TensorFacts,
    Variable,
    all_steps,
    gpus_in,
)
from sharpcheck.model.events import Choice

_FLOATING = ("Float", "BFloat", "Complex")
_ELEMENTS = {"Float32": "Single", "Float64": "Double", "Int64": "Int64", "Int32": "Int32", "Bool": "Boolean"}


def made_up(variable: Variable, place: Place) -> Step:
    """A random tensor like it. Signs and the range of indices are kept, since many functions care."""
    facts = variable.facts
    assert facts is not None
    size = Argument("size", "Int64[]", Array("Int64", list(facts.shape)))
    if facts.dtype.startswith(_FLOATING):
        # There are overloads for up to four sizes.
        sizes = [Argument("size", "Int64", each) for each in facts.shape or [1]] if len(facts.shape) <= 4 else [size]
        name, arguments = "rand" if facts.least >= 0 else "randn", [*sizes, *_placement(facts, "Float32")]
    else:
        high = Argument("high", "Int64", max(int(facts.most) + 1, 1))
        name, arguments = "randint", [high, size, *_placement(facts, "Int64")]
    return Step(StepKind.STATIC, "torch", name, None, tuple(arguments), (variable,), (*place[:3], name), draws=True)


def spelled_out(variable: Variable, facts: TensorFacts, values: list[Any], place: Place) -> Step:
    """A tensor with these very values."""
    dtype = facts.dtype if facts.dtype in _ELEMENTS else "Float64" if facts.dtype.startswith(_FLOATING) else "Int64"
    arguments = [Argument("rawArray", "Array", Array(_ELEMENTS[dtype], values))]
    if len(facts.shape) != 1:
        arguments.append(Argument("dimensions", "Int64[]", Array("Int64", list(facts.shape))))
    arguments += _placement(facts, dtype)
    return Step(StepKind.STATIC, "torch", "tensor", None, tuple(arguments), (variable,), (*place[:3], "tensor"))


def zero(variable: Variable) -> Step:
    arguments = (Argument("size", "Int64", 1),)
    return Step(StepKind.STATIC, "torch", "zeros", None, arguments, (variable,), python=Phrase("torch.zeros(1)"))


def _placement(facts: TensorFacts, usual_dtype: str) -> list[Argument]:
    wanted = (
        (facts.dtype != usual_dtype, Argument("dtype", "ScalarType", Choice("ScalarType", facts.dtype), True)),
        (facts.device != "cpu", Argument("device", "Device", Device(facts.device), True)),
        (facts.requires_grad, Argument("requires_grad", "Boolean", True, True)),
    )
    return [argument for is_wanted, argument in wanted if is_wanted]


def layer_call(layer: Variable, tensor: Variable, result: Variable, like: Step, index: int) -> Step:
    return Step(
        StepKind.METHOD,
        "torch.nn.Module",
        "call",
        layer,
        (Argument("input", "Tensor", tensor),),
        (result,),
        (*like.place[:3], f"layer {index}"),
        draws=True,
        blocks=like.blocks,
        python=Phrase("«0»(«1»)", (layer, tensor)),
    )


def seeded(script: Script, gpus_too: bool) -> Script:
    """Both programs must draw the same numbers. TorchSharp's `manual_seed` does not reach the GPUs."""
    drawing = next((at for at, step in enumerate(script) if any(each.draws for each in all_steps([step]))), None)
    if drawing is None:
        return script
    at = next((at for at in reversed(range(drawing)) if _is_seed(script[at], "torch", "torch.random")), None)
    if at is None:
        at, script = 0, (seed_step("torch", "manual_seed", 0), *script)
    if gpus_too and _draws_on_gpu(script) and not any(_is_seed(step, "torch.cuda") for step in script):
        seed = seed_step("torch.cuda", "manual_seed_all", script[at].arguments[0].value)
        script = (*script[: at + 1], seed, *script[at + 1 :])
    return script


def _is_seed(step: Step, *owners: str) -> bool:
    return step.owner in owners and step.name.startswith("manual_seed")


def seed_step(owner: str, name: str, seed: int) -> Step:
    arguments, python = (Argument("seed", "Int64", seed),), Phrase(f"{owner}.{name}({seed})")
    return Step(StepKind.STATIC, owner, name, None, arguments, has_effect=True, python=python)


def _draws_on_gpu(script: Script) -> bool:
    def is_on_gpu(step: Step) -> bool:
        return any(each.facts and each.facts.device.startswith("cuda") for each in (*step.operands, *step.results))

    return bool(gpus_in(script)) and any(
        step.name == "set_default_device" or (step.draws and (gpus_in([step]) or is_on_gpu(step)))
        for step in all_steps(script)
    )
