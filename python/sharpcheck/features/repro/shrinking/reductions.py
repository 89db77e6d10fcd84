"""The ways to make a script smaller. Most work on all the steps of one place, so that loops stay loops."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from sharpcheck.features.repro import stand_ins
from sharpcheck.features.repro.script import (
    DISPOSE_SCOPE,
    Argument,
    Array,
    Closure,
    Device,
    Place,
    Script,
    Step,
    StepKind,
    Value,
    Variable,
    all_steps,
    gpus_in,
    leaves_of,
    variables_in,
)
from sharpcheck.features.repro.shrinking.slicing import sliced
from sharpcheck.features.repro.sightings import Sighting

_SMALL = 3
_NOT_SIZES = re.compile(r"seed|kernel|stride|pad|dilation|groups|heads|^dim$|axis|index|key|^(raw|data)Array$|^scalar$")
# Without its rate an optimizer's steps would be too small to read, as would a scheduler's without its options.
_ALWAYS_KEPT = ("lr", "learningRate", "disposeBatch")


@dataclass(frozen=True)
class Reduction:
    """It names places and values, so it can also be applied after other reductions."""

    change: Callable[..., Sequence[Step]]
    details: tuple[Hashable, ...] = ()

    def __call__(self, script: Script) -> Script | None:
        changed = self.change(script, *self.details)
        return sliced(changed) if changed else None


def cost(script: Script) -> tuple[int, ...]:
    steps = list(all_steps(script))
    values = [leaf for step in steps for argument in step.arguments for leaf in leaves_of(argument.value)]
    # One layer is simpler than the Sequential around it, even if the layers before it must be called one by one.
    weight = len(steps) + sum(len(step.operands) for step in steps if step.name == "Sequential")
    gpus = gpus_in(script)
    return weight, len(gpus), len(values), sum(gpus), sum(len(step.blocks) for step in steps), sum(_sizes(steps))


def whole_slice(sighting: Sighting) -> Script | None:
    return sliced(_without_blocks(sighting.script, DISPOSE_SCOPE))


def openings(sighting: Sighting, full: Script) -> Iterator[Script]:
    """The scripts to begin with, from the boldest guess to all that the program did."""
    alone = _without(full, frozenset(step.place for step in full if _is_optional(step)))
    made_up = _made_up(full, frozenset(step.place for step in full if set(step.results) & set(full[-1].operands)))
    yield from filter(
        None, map(sliced, [alone, _last_rounds(made_up, 1), _last_rounds(full, 1), _last_rounds(full, 2)])
    )
    yield full
    guesses = [_spelled_out(alone, sighting), _spelled_out(full, sighting)] if sighting.inputs else []
    guesses.append([replace(step, is_pinned=step.draws) for step in _without_blocks(sighting.script, DISPOSE_SCOPE)])
    yield from filter(None, map(sliced, [*guesses, sighting.script]))


def reductions(script: Script) -> Iterator[Reduction]:
    """The boldest first."""
    steps = list(all_steps(script))[:-1]
    # A reader would blame a missing zero_grad for whatever follows.
    adds_up = any(step.closures for step in script) or sum(step.name == "backward" for step in script) > 1
    effects = Counter(step.place for step in steps if _may_go(step) and not (adds_up and step.name == "zero_grad"))
    places, rounds = list(effects), max(effects.values(), default=0)
    for parts in (1, 2, 4):
        if len(places) > 2 * parts:
            size = -(-len(places) // parts)
            yield from (Reduction(_without, (frozenset(places[at : at + size]),)) for at in range(0, len(places), size))
    for count in sorted({1, 2, rounds // 8, rounds // 2, 3 * rounds // 4, rounds - 1} & set(range(1, rounds))):
        yield Reduction(_last_rounds, (count,))
    if gpus_in(script):
        yield Reduction(_on_cpu)
    yield from (Reduction(_one_layer, (count,)) for count in range(len(_layers(script)[1])))
    latest_first = {step.place: step for step in reversed(steps)}.values()
    for step in latest_first:
        if step.operands and any(result.facts for result in step.results):
            yield Reduction(_made_up, (frozenset([step.place]),))
    if any(step.name == "backward" for step in script):
        yield from (Reduction(_summed, (step.place,)) for step in latest_first if step.name in ("call", "forward"))
    for place in reversed(places):
        yield Reduction(_without, (frozenset([place]),))
    yield from (Reduction(_once, (place,)) for place in places if effects[place] > 1)
    yield from (Reduction(_in_place_of_owner, (step.place,)) for step in latest_first if step.kind is StepKind.FIELD)
    for step in latest_first:
        yield from (Reduction(_bypassed, (step.place, at)) for at in range(len(_substitutes(step))))
    sizes = sorted(set(_sizes([*steps, script[-1]])), reverse=True)
    if sizes:
        yield Reduction(_resized, (frozenset(sizes), 2))
    for size in sizes:
        yield from (Reduction(_resized, (frozenset([size]), smaller)) for smaller in (2, 4, 16) if smaller < size)
    for step in (script[-1], *latest_first):
        for argument in step.arguments:
            if argument.optional and argument.name not in _ALWAYS_KEPT and "lr_scheduler" not in step.owner:
                yield Reduction(_without_argument, (step.place, argument.name))
            if isinstance(argument.value, list) and len(argument.value) > 1 and any(variables_in(argument.value)):
                yield from (
                    Reduction(_without_item, (step.place, argument.name, at)) for at in range(len(argument.value))
                )
    if any(step.blocks for step in script):
        yield Reduction(_without_blocks)
    if any(gpus_in(script)):
        yield Reduction(_on_first_gpus)


def _each(steps: Sequence[Step], change: Callable[[Step], Sequence[Step]]) -> list[Step]:
    """In closures too."""

    def inside(closure: Closure) -> Closure:
        return replace(closure, body=tuple(_each(closure.body, change)))

    return [changed for step in steps for changed in change(step.with_closures(inside))]


def _before_last(script: Sequence[Step], change: Callable[[Step], Sequence[Step]]) -> list[Step]:
    return _each(script, lambda step: [step] if step.key is script[-1].key else change(step))


def _without_blocks(script: Script, kind: str = "") -> list[Step]:
    def change(step: Step) -> list[Step]:
        return [replace(step, blocks=tuple(each for each in step.blocks if not each.startswith(kind)))]

    return _each(script, change)


def _may_go(step: Step) -> bool:
    """A module that no longer registered its parts would differ for a reason of its own."""
    return (step.has_effect or step.is_pinned) and step.name != "RegisterComponents"


def _is_optional(step: Step) -> bool:
    return step.has_effect and bool(step.operands) and not step.in_constructor and not step.results


def _without(script: Script, places: Collection[Place]) -> list[Step]:
    return _before_last(script, lambda step: [] if step.place in places and _may_go(step) else [step])


def _last_rounds(script: Sequence[Step], count: int) -> list[Step]:
    left = Counter(step.place for step in script)
    kept = []
    for step in script:
        if left[step.place] <= count or not step.has_effect or step.in_constructor:
            kept.append(step)
        left[step.place] -= 1
    return kept


def _once(script: Script, place: Place) -> list[Step]:
    first = next((step for step in script if step.place == place), None)
    return [step for step in script[:-1] if step.place != place or step is first] + [script[-1]]


def _made_up(script: Sequence[Step], places: Collection[Place]) -> list[Step]:
    def change(step: Step) -> list[Step]:
        if step.place not in places or not step.operands or not any(result.facts for result in step.results):
            return [step]
        return [stand_ins.made_up(result, step.place) for result in step.results if result.facts]

    return _before_last(script, change)


def _summed(script: Script, place: Place) -> list[Step]:
    """The sum of a layer's output takes the place of the loss, and of all that leads to that."""
    steps, output = [], None
    for step in script:
        if step.place == place and step.results:
            output = step.results[0]
        elif step.name == "backward" and step.receiver and output:
            loss = replace(step.receiver, name=None)
            steps.append(
                Step(StepKind.METHOD, "torch.Tensor", "sum", output, results=(loss,), place=(*place[:3], "sum"))
            )
            step = replace(step, receiver=loss)
        steps.append(step)
    return steps


def _spelled_out(script: Sequence[Step], sighting: Sighting) -> list[Step]:
    *before, last = script
    copies = {variable: replace(variable) for variable in sighting.inputs}
    given = [stand_ins.spelled_out(copies[each], *known, last.place) for each, known in sighting.inputs.items()]
    return [*before, *given, last.with_variables(copies)]


def _substitutes(step: Step) -> list[Variable]:
    """The operands that could stand where its result does."""
    if len(step.results) != 1 or step.results[0].type == "Parameter" or step.only_reads:
        return []
    result = step.results[0]
    alike = (
        each
        for each in step.operands
        if each.type == result.type or (each.facts and result.facts) or (each.is_module and result.is_module)
    )
    return list(alike)[:2]


def _bypassed(script: Script, place: Place, at: int) -> list[Step]:
    others: dict[Variable, Variable] = {}
    for step in list(all_steps(script))[:-1]:
        if step.place == place and at < len(found := _substitutes(step)):
            others[step.results[0]] = others.get(found[at], found[at])
    kept = _each(script, lambda step: [] if others.keys() & step.results else [step])
    # The user's name passes to what had none.
    renamed = {new: replace(new, name=old.name) for old, new in others.items() if old.name and not new.name}
    others = {old: renamed.get(new, new) for old, new in others.items()} | renamed
    kept = _each(kept, lambda step: [replace(step, results=tuple(others.get(each, each) for each in step.results))])
    return [step.with_variables(others) for step in kept]


def _in_place_of_owner(script: Script, place: Place) -> list[Step]:
    """A layer takes the place of the program's own module that holds it."""
    held = [(step.receiver, step.arguments[0].value) for step in script if step.place == place]
    others = {owner: part for owner, part in held if owner and part.is_module}
    return [step.with_variables(others) for step in script if not (step.receiver in others and step.in_constructor)]


def _layers(script: Script) -> tuple[Step, list[Variable]]:
    """The last step, and the layers of the Sequential if it calls one."""
    last = script[-1]
    maker = next((step for step in script if last.receiver in step.results), None)
    is_call = last.name in ("call", "forward") and len(last.operands) == 2
    return last, list(maker.operands) if is_call and maker and maker.name == "Sequential" else []


def _one_layer(script: Script, count: int) -> list[Step]:
    last, layers = _layers(script)
    steps, flow = list(script[:-1]), last.operands[-1]
    for index, layer in enumerate(layers[: count + 1]):
        result = replace(last.results[0]) if last.results and index == count else Variable("Tensor", hint="y")
        steps.append(stand_ins.layer_call(layer, flow, result, last, index))
        flow = result
    return steps if count < len(layers) else []


def _on_cpu(script: Script) -> list[Step]:
    def is_gpu(value: Value) -> bool:
        return isinstance(value, Device) and value.name.startswith("cuda")

    def change(step: Step) -> list[Step]:
        arguments = tuple(each for each in step.arguments if not (each.optional and is_gpu(each.value)))
        step = replace(step, arguments=arguments).with_values(lambda value: Device("cpu") if is_gpu(value) else value)
        if step.name == "cuda":
            return [replace(step, name="cpu", arguments=step.arguments[: step.receiver is None])]
        return [] if step.owner == "torch.cuda" else [step]

    return _each(script, change)


def _on_first_gpus(script: Script) -> list[Step]:
    names = {f"cuda:{old}": f"cuda:{new}" for new, old in enumerate(sorted(set(gpus_in(script))))}

    def moved(value: Value) -> Value:
        return Device(names.get(value.name, value.name)) if isinstance(value, Device) else value

    return [step.with_values(moved) for step in script]


def _holds_sizes(step: Step, argument: Argument) -> bool:
    is_integer = argument.type.startswith(("Int32", "Int64", "ReadOnlySpan<Int64", "ValueTuple<Int64", "Size"))
    return is_integer and "optim" not in step.owner and not _NOT_SIZES.search(argument.name)


def _sizes(steps: Sequence[Step]) -> Iterator[int]:
    for step in steps:
        for value in (argument.value for argument in step.arguments if _holds_sizes(step, argument)):
            numbers = leaves_of(value.items if isinstance(value, Array) else value)
            yield from (number for number in numbers if type(number) is int and number > _SMALL)


def _resized(script: Script, sizes: Collection[int], smaller: int) -> list[Step]:
    def resized(value: Value) -> Value:
        if isinstance(value, Array):
            return replace(value, items=resized(value.items))
        if isinstance(value, list | tuple):
            return type(value)(map(resized, value))
        return smaller if type(value) is int and value in sizes else value

    def change(step: Step) -> list[Step]:
        return [step.with_arguments(lambda each: resized(each.value) if _holds_sizes(step, each) else each.value)]

    return _each(script, change)


def _without_argument(script: Script, place: Place, name: str) -> list[Step]:
    def change(step: Step) -> list[Step]:
        arguments = tuple(each for each in step.arguments if each.name != name)
        return [replace(step, arguments=arguments) if step.place == place else step]

    return _each(script, change)


def _without_item(script: Script, place: Place, name: str, at: int) -> list[Step]:
    def shorter(argument: Argument) -> Value:
        items = argument.value
        is_meant = argument.name == name and isinstance(items, list) and len(items) > 1
        return items[:at] + items[at + 1 :] if is_meant else items

    return _each(script, lambda step: [step.with_arguments(shorter) if step.place == place else step])
