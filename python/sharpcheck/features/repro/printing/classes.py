"""Gathers the steps that make a module of the program's own into a class again."""

from collections import defaultdict
from dataclasses import replace

from sharpcheck.features.repro.script import Argument, Definition, Phrase, Script, Step, StepKind, Variable, all_steps

_REGISTER_ALL = "RegisterComponents"


def with_classes(script: Script, implicit_buffers: bool) -> Script:
    """`implicit_buffers`: whether Python registers the tensor fields that `RegisterComponents` makes buffers."""
    objects = [step.results[0] for step in script if step.kind is StepKind.OBJECT]
    # An inner module is finished before the one that holds it.
    for this in sorted(objects, key=lambda each: _members(script, each)[-1]):
        script = _folded(script, this, implicit_buffers)
    return tuple(_as_assignment(step) if step.kind is StepKind.FIELD else step for step in script)


def _members(script: Script, this: Variable) -> list[int]:
    """Its making, and what its constructor does to it before anything else uses it."""
    found = [next(at for at, step in enumerate(script) if this in step.results)]
    for at in range(found[0] + 1, len(script)):
        step = script[at]
        if step.in_constructor and step.receiver is this and _is_registration(step):
            found.append(at)
        elif this in step.operands:
            break
    return found


def _is_registration(step: Step) -> bool:
    return step.kind is StepKind.FIELD or step.name.lower().startswith(("register", "add_module"))


def _folded(script: Script, this: Variable, implicit_buffers: bool) -> Script:
    start, *members = _members(script, this)
    end = max([start, *members])
    assigned = [(at, step) for at, step in enumerate(script) if step.kind is StepKind.FIELD and step.receiver is this]
    fields: dict[str, list[Variable]] = defaultdict(list)
    for _, step in assigned:
        fields[step.name].append(step.arguments[0].value)
    users: dict[Variable, list[int]] = defaultdict(list)
    for at, step in enumerate(script):
        for operand in step.operands:
            users[operand].append(at)
    # The values that a field holds for as long as they are used.
    kept_in = {
        step.arguments[0].value: step.name
        for at, step in assigned
        if at <= end
        and not any(
            at < later < users[step.arguments[0].value][-1] for later, other in assigned if other.name == step.name
        )
    }

    inside = set(members)
    for at in reversed(range(end)):
        uses = [(result, user) for result in script[at].results for user in users[result]]
        is_private = all(user in inside or (user > end and result in kept_in) for result, user in uses)
        if at != start and not script[at].has_effect and is_private and any(user in inside for _, user in uses):
            inside.add(at)

    body = [script[at] for at in sorted(inside)]
    made = {result for step in body for result in step.results}
    given = tuple(
        dict.fromkeys(each for step in body for each in step.operands if each not in made and each is not this)
    )
    parameters = {
        each: Variable(each.type, kept_in.get(each, each.name), each.hint, None, each.is_module) for each in given
    }
    body = [step.with_variables(parameters) for step in _constructor(body, this, implicit_buffers)]
    is_passed = any(_is_passed_on(step, this) for step in all_steps(script))
    definition = Definition(this, tuple(parameters.values()), tuple(body), dict(fields), is_passed)
    arguments = tuple(Argument("", each.type, each) for each in given)
    before = [step for at, step in enumerate(script[: end + 1]) if at not in inside and at != start]
    hidden = {value: name for value, name in kept_in.items() if value in made}
    after = [each for step in script[end + 1 :] for each in _through_fields(step, this, hidden)]
    return (*before, replace(script[start], arguments=arguments, definition=definition), *after)


def _is_passed_on(step: Step, this: Variable) -> bool:
    """Containers take only modules that have a `forward`."""
    is_own_business = step.kind in (StepKind.FIELD, StepKind.OBJECT, StepKind.PHRASE) or step.owner.endswith(
        "ExtensionMethods"
    )
    return not is_own_business and step.receiver is not this and this in step.operands and not step.closures


def _constructor(steps: list[Step], this: Variable, implicit_buffers: bool) -> list[Step]:
    """C# may assign a field and then register it. Python does only the one or the other."""
    steps, body, assigned = list(steps), [], dict[Variable, str]()
    for at, step in enumerate(steps):
        if step.name == _REGISTER_ALL:
            step = replace(step, python=Phrase(""))
        if step.kind is not StepKind.FIELD:
            body += _through_fields(step, this, assigned)
            continue
        value, later = step.arguments[0].value, list(enumerate(steps))[at + 1 :]
        step = _as_assignment(step)
        for index, other in later:
            given = [each.value for each in other.arguments[:2]]
            if other.name.startswith("register_") and given == [step.name, value]:
                step, steps[index] = replace(step, python=other.python), replace(other, python=Phrase(""))
                break
        else:
            if implicit_buffers and value.type == "Tensor" and any(other.name == _REGISTER_ALL for _, other in later):
                step = replace(step, python=Phrase(f"«0».register_buffer({step.name!a}, «1»)", (this, value)))
        body += _through_fields(step, this, assigned)
        assigned = {each: name for each, name in assigned.items() if name != step.name} | {value: step.name}
    return body


def _as_assignment(step: Step) -> Step:
    python = Phrase(f"«0».{step.name} = «1»", (step.receiver, step.arguments[0].value))
    return replace(step, python=python)


def _through_fields(step: Step, this: Variable, fields: dict[Variable, str]) -> list[Step]:
    reads = {each: replace(each, name=None, hint=fields[each]) for each in step.operands if each in fields}
    code = {read: f"«0».{read.hint}" for read in reads.values()}
    getters = (Step.of_code("get_field", text, text, (this,), read) for read, text in code.items())
    return [*getters, step.with_variables(reads)]
