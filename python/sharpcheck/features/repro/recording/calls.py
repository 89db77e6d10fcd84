"""Makes one step of one call."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sharpcheck.engine.checks.call_check import CallCheck
from sharpcheck.engine.mapping import Effect
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.features.repro.recording.bindings import Bindings, Unwritable, View, key_of, variable_for
from sharpcheck.features.repro.recording.python_calls import Made
from sharpcheck.features.repro.script import Argument, File, Step, StepKind, Value, Variable
from sharpcheck.model import events

_KINDS = {"static": StepKind.STATIC, "new": StepKind.NEW, "virtual": StepKind.METHOD, "direct": StepKind.METHOD}
_EFFECTS = (Effect.MOVE, Effect.ZERO_GRAD, Effect.BACKWARD, Effect.STEP, Effect.SCHEDULE, Effect.SEED)
_CHECKPOINTS = ("Stream", "BinaryWriter", "BinaryReader", "String")
_HINTS = {"torch.optim": "optimizer", "torch.optim.lr_scheduler": "scheduler", "torch.distributions": "distribution"}


@dataclass(eq=False)
class OpenCall:
    event: events.Call
    outer: list[Step]
    """Where its step goes."""
    inner: list[Step]
    """Where the steps of its callbacks go."""
    check: CallCheck
    step: Step | None = None
    obstacle: str | None = None
    heard: list[Made] = field(default_factory=list)
    is_unrolled: bool = False
    """What it does is written out, callbacks and all, in place of the call."""
    layers: list[events.ModuleView] = field(default_factory=list)
    """Those that it has yet to call, once it is unrolled."""
    flow: Variable | None = None
    """The input of the next of them."""
    entered: events.Enter | None = None
    callbacks: int = 0
    differed_early: bool = False


def begun(
    call: events.Call, entry_places: list[int], bindings: Bindings, function: Callable[[events.Callback], Value]
) -> Step:
    """All but its results. Raises Unwritable."""
    site, raw = call.site, list(call.arguments)
    if site.kind not in _KINDS or any(parameter.by_ref for parameter in site.parameters):
        raise Unwritable("it is a kind of call that cannot be written down on its own")
    receiver = bindings.value(raw[0], 0 in entry_places) if site.has_receiver else None
    arguments = []
    for at, parameter in enumerate(site.parameters if not meaning_of(site).makes_batch else (), site.has_receiver):
        if _is_left_out(parameter, raw[at]):
            continue
        if _is_checkpoint(site, parameter):
            value: Value = File("checkpoint")
        elif isinstance(raw[at], events.Callback):
            value = function(raw[at])
        else:
            value = bindings.value(raw[at], at in entry_places)
        by_name = parameter.optional and not isinstance(raw[at], events.Callback)
        arguments.append(Argument(parameter.name, _type_of(parameter, site), value, by_name))
    if "DataLoader" in site.member and site.name in ("DataLoader", ".ctor"):
        # Otherwise a batch dies as soon as `First()` has returned it.
        arguments = [each for each in arguments if each.name != "disposeBatch"]
        arguments.append(Argument("disposeBatch", "Boolean", False, optional=True))
    if site.zero_is_dtype:
        arguments[-1] = Argument("dim", "Int32", 0)
    owner = site.type.removeprefix("TorchSharp.")
    return Step(_KINDS[site.kind], owner, site.name, receiver, tuple(arguments), place=bindings.place)


def _type_of(parameter: events.Parameter, site: events.Site) -> str:
    """A site does not have the type arguments of an array's elements. In TorchSharp those are modules."""
    name, _, arity = parameter.type.removesuffix("[]").partition("`")
    if not arity:
        return parameter.type
    if name != "ValueTuple":
        return f"{name}<{','.join(['Tensor'] * int(arity))}>[]"
    held = site.returns.partition("<")[2][:-1] or (
        "Parameter" if "Parameter" in site.member else "Module<Tensor,Tensor>"
    )
    return f"ValueTuple<String,{held}>[]"


def _is_left_out(parameter: events.Parameter, value: events.Value) -> bool:
    could_be_default = parameter.optional and (value is None or value == parameter.default)
    return could_be_default if parameter.omitted is None else parameter.omitted


def _is_checkpoint(site: events.Site, parameter: events.Parameter) -> bool:
    return (meaning_of(site).saves or meaning_of(site).loads) and parameter.type in _CHECKPOINTS


def with_results(step: Step, call: OpenCall, event: events.Return, names: list[str | None], bindings: Bindings) -> Step:
    """Binds them, and tells whether the step does more than give them."""
    site, result = call.event.site, event.result
    given = {key_of(view) for view in events.views_in(call.event.arguments[:1]) if isinstance(view, View)}
    is_given_back = (
        isinstance(result, events.TensorView | events.ModuleView | events.ObjectView) and key_of(result) in given
    )
    has_effect = call.check.effect in _EFFECTS or _changes_something(step, call.event, is_given_back)
    if is_given_back and step.name not in ("Parameter", ".ctor", "AsParameter"):
        if not _continues_chain(step, bindings):
            return replace(step, has_effect=has_effect)
        has_effect = False
    if site.returns == "Void" and site.kind != "new":
        return replace(step, has_effect=True)
    declared = step.owner.removeprefix("Modules.") if site.kind == "new" else site.returns
    parts, declared = (result, "Tensor") if isinstance(result, tuple) else ((result,), declared)
    names = names if len(names) == len(parts) else [None] * len(parts)
    results = tuple(
        variable_for(part, declared, name, _hint(step, part)) for part, name in zip(parts, names, strict=True)
    )
    for part, variable in zip(parts, results, strict=True):
        if is_given_back or not _is_better_known(part, bindings):
            bindings.bind(part, variable, is_state_dict=meaning_of(site).gives_state_dict)
    return replace(step, results=results, has_effect=has_effect)


def _changes_something(step: Step, call: events.Call, is_given_back: bool) -> bool:
    receiver, meaning = call.arguments[0] if call.site.has_receiver else None, meaning_of(call.site)
    if isinstance(receiver, events.ModuleView) and meaning.runs_module:
        return is_given_back or any(
            module.buffers and module.training for _, module in events.modules_in(receiver, fields=True)
        )
    return (
        (is_given_back and not isinstance(receiver, events.TensorView))
        or meaning.is_in_place
        or meaning.loads
        or meaning.saves
        or any(each.name in ("out", "inplace") and each.value for each in step.arguments if step.owner != "torch.nn")
    )


def _continues_chain(step: Step, bindings: Bindings) -> bool:
    """As in `Linear(3, 1).to(gpu)`, where nothing else can have seen the object."""
    last = bindings.steps[-1] if bindings.steps else None
    return bool(
        last
        and (step.receiver is not None or step.owner.endswith("ExtensionMethods"))
        and last.results == step.operands[:1]
        and last.results[0].name is None
        and last.place[:2] == step.place[:2]
        and last.kind in (StepKind.STATIC, StepKind.METHOD, StepKind.NEW)
        and not last.name.startswith("get_")
        and not last.has_effect
    )


def _is_better_known(value: events.Value, bindings: Bindings) -> bool:
    """What a getter hands out may have been made by the program, and is then reached more directly."""
    if isinstance(value, events.ModuleView | events.OptimizerView):
        return bindings.variable(value) is not None
    known = bindings.variable(value) if isinstance(value, events.TensorView) else None
    return known is not None and known.hint == "parameter"


def _hint(step: Step, result: events.Value) -> str:
    if step.owner in _HINTS:
        return _HINTS[step.owner]
    if isinstance(result, events.OptimizerView):
        return "optimizer"
    if isinstance(result, events.ModuleView) and result.type.endswith("Loss"):
        return "criterion"
    if isinstance(result, events.ModuleView):
        return "model" if result.type == "Sequential" else re.sub(r"\dd$", "", result.type).lower()
    if isinstance(result, events.ObjectView):
        return "group" if result.type == "ParamGroup" else result.type[0].lower() + result.type[1:]
    if step.name.startswith("get_") and not step.name.endswith(("Item", "Items")):
        return step.name[4].lower() + step.name[5:]
    if step.name == "collate":
        return "batch"
    if isinstance(result, events.Listing | dict):
        return step.name
    if step.name.lower().endswith(("parameter", "loss")) or step.name == ".ctor":
        return "loss" if step.name.endswith("loss") else "parameter"
    return "y" if step.operands else "x"
