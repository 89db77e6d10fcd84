"""Makes the calls of one overload: first with its optional arguments omitted, then with each set to another value."""

import re
from dataclasses import dataclass
from string import Template

from engine.mapping.sweep import values
from engine.mapping.sweep.recipes import rank_of, recipe_for, recipe_of, subject_of
from engine.mapping.sweep.values import NoValue, bare
from sharpcheck.features.coverage.members import ApiMember

_OPERATORS = {
    "Addition": "+", "Subtraction": "-", "Multiply": "*", "Division": "/", "Modulus": "%", "UnaryNegation": "-",
    "BitwiseAnd": "&", "BitwiseOr": "|", "ExclusiveOr": "^", "OnesComplement": "~", "Equality": "==",
    "Inequality": "!=", "LessThan": "<", "LessThanOrEqual": "<=", "GreaterThan": ">", "GreaterThanOrEqual": ">=",
}  # fmt: skip
_INDEXERS = ("Item", "TensorItems", "SequentialItems")
_FACTORIES = ("torch.nn", "torch.distributions", "torch.optim", "torch.optim.lr_scheduler")
_FACTORIES += ("torchvision.transforms", "torchvision.ops", "torchvision.models", "Modules.ResNet")


@dataclass(frozen=True)
class Case:
    """Three lines of C#. `after` uses what the call made, since most options show only then."""

    member: ApiMember
    variant: str
    before: str
    call: str
    after: str
    lacks_counterpart: bool
    """It sets an argument that PyTorch does not have, so the call must be listed as unchecked."""

    @property
    def source(self):
        return f"{self.before} {self.call} {self.after}".replace("@", "")

    def __str__(self):
        return f"{self.member.signature} {self.variant}".strip()


class Generator:
    def __init__(self, api):
        self._enums = api.enums
        self._overloads = {}
        for member in api.members:
            self._overloads.setdefault((member.owner, member.name), []).append(member)

    def cases(self, member):
        """Raises NoValue if the overload cannot be called."""
        recipe = recipe_of(member)
        if "untried" in recipe:
            raise NoValue(recipe["untried"])
        variants = [{}]
        for parameter in member.parameters:
            is_skipped = {parameter.name, "*"}.intersection(recipe.get("skip", ()))
            if (parameter.optional or parameter.name in recipe.get("one_of", ())) and not is_skipped:
                variants += [{parameter.name: other} for other in self._other_values(parameter, recipe)]
        made = [self._case(member, recipe, variant) for variant in variants]
        return list({(case.before, case.call): case for case in made if case}.values())

    def _other_values(self, parameter, recipe):
        """None stands for the recipe's value."""
        choices = self._enums.get(_underlying(parameter.csharp))
        if choices is None or bare(parameter.csharp) in ("ScalarType", "DeviceType"):
            return [None]
        names = recipe.get(f"{parameter.name}:choices", choices)
        return [name for name in names if choices[name] != parameter.default]

    def _case(self, member, recipe, variant):
        varied = next(iter(variant), None)
        label = "".join(f"{name}={value}" if value else name for name, value in variant.items())
        extra = recipe.get(f"when {varied}", {}) | recipe.get(f"when {label}", {})
        recipe = recipe | extra | {name: value for name, value in variant.items() if value}
        exclusive = recipe.get("one_of", [])
        present = [name for name in exclusive if any(each.name == name for each in member.parameters)]
        chosen = [varied] if varied in exclusive else present[:1]
        wanted = {varied, *extra, *recipe.get("with", ()), *chosen}
        given = [each for each in member.parameters if not each.optional or each.name in wanted]
        if self._binds_elsewhere(member, given):
            return None
        writer = _Writer(member, recipe, self._enums, nulls=set(exclusive) - set(chosen))
        before = [recipe.get("before", "")]
        if member.site.has_receiver:
            before.append(f"var x = {self._receiver(member, recipe, writer)};")
        before += [
            f"{writer.type_of(each)} a_{each.name} = {writer.value(each, each.name == varied)};" for each in given
        ]
        expression = _expression(member, given, recipe)
        returns = member.returns != "Void" or member.name == ".ctor"
        return Case(
            member,
            label,
            _filled(" ".join(before).strip(), member, recipe),
            f"{'var made = ' if returns else ''}{expression};",
            _filled(self._after(member, recipe), member, recipe),
            varied in recipe.get("no_counterpart", ()),
        )

    def _binds_elsewhere(self, member, given):
        """C# prefers an overload that needs no default filled in."""
        wanted = [each.csharp for each in given]
        return len(given) < len(member.parameters) and any(
            [each.csharp for each in other.parameters] == wanted for other in self._overloads[member.owner, member.name]
        )

    def _receiver(self, member, recipe, writer):
        if member.owner == "torch.Tensor":
            return writer.next_tensor()
        if "receiver" in recipe:
            return recipe["receiver"]
        name = recipe.get("stands_for", subject_of(member))
        places = [(owner, name) for owner in _FACTORIES] + [(member.owner, ".ctor"), (f"Modules.{name}", ".ctor")]
        places.append((f"{member.owner.rpartition('.')[0]}.{name}", ".ctor"))
        maker = next((self._overloads[place][0] for place in places if place in self._overloads), None)
        if maker is None:
            raise NoValue(f"nothing makes a {name}")
        own = recipe_of(maker)
        inner = _Writer(maker, own, self._enums, nulls=set(own.get("one_of", [])[1:]))
        wanted = {*own.get("with", ()), *own.get("one_of", [])[:1]}
        arguments = [
            f"@{each.name}: ({inner.type_of(each)})({inner.value(each, False)})"
            for each in maker.parameters
            if not each.optional or each.name in wanted
        ]
        return f"{_callee(maker, own)}({', '.join(arguments)})"

    def _after(self, member, recipe):
        """Use the object that the call made or changed."""
        if member.name == ".ctor" or (member.owner in _FACTORIES and member.is_static and member.returns != "Tensor"):
            target = "made"
        elif (
            member.name.startswith(("set_", "add_param", "reset_"))
            and subject_of(member) == member.owner.rpartition(".")[2]
        ):
            target = "x"
        else:
            return recipe.get("then", "")
        name = recipe.get("stands_for", subject_of(member))
        inputs = ", ".join(recipe_for(name).get("tensors") if "stands_for" in recipe else recipe["tensors"])
        return recipe.get("use", "").replace("$x", target).replace("$inputs", inputs)


class _Writer:
    """Writes the arguments of one call."""

    def __init__(self, member, recipe, enums, nulls):
        self._recipe, self._enums, self._nulls = recipe, enums, nulls
        self._rank = rank_of(recipe.get("stands_for", subject_of(member)))
        self._tensors = 0
        self._property = member.name[4:] if member.is_accessor and member.name.startswith("set_") else None
        self._generics = dict(zip(member.type_parameters, _type_arguments(member, recipe), strict=False))

    def next_tensor(self):
        tensors = self._recipe["tensors"]
        self._tensors += 1
        return tensors[min(self._tensors, len(tensors)) - 1]

    def type_of(self, parameter):
        return re.sub(r"(?<![\w.])\w+(?![\w.])", lambda name: self._generics.get(name[0], name[0]), parameter.csharp)

    def value(self, parameter, is_varied):
        if parameter.name in self._nulls:
            return "null"
        recipe, name, kind = self._recipe, parameter.name, bare(self.type_of(parameter))
        element = values.element_of(kind)
        keys = [f"{name}:{kind}", *([f"{name}:[{element}]"] if element else [])]
        if (exact := next((recipe[key] for key in keys if key in recipe), None)) is not None:
            return self._spell(exact, kind, name)
        named = recipe.get(name)
        if self._property and name == "value" and isinstance(made_with := recipe.get(self._property), list | float):
            # Another value than the object was made with.
            name, named = self._property, made_with[1:] + made_with[:1] if isinstance(made_with, list) else made_with
        if (enum := _underlying(parameter.csharp)) in self._enums:
            choices = list(self._enums[enum])
            return f"{enum}.{named if named in choices else recipe.get(f':{kind}', choices[0])}"
        if kind == "Boolean" and name not in ("scalar", "value"):
            return values.literal(not parameter.default if is_varied or named is None else named, kind)
        if values.is_numeric(kind) or "Boolean" in (kind, element) or kind.startswith("Boolean["):
            return self._spell(_number(named, parameter, kind, is_varied), kind, name)
        if kind in ("Tensor", "Parameter"):
            tensor = recipe.get(f"{name}:Tensor") or (named if isinstance(named, str) else self.next_tensor())
            return tensor if kind == "Tensor" else f"new Parameter({tensor})"
        if element == "Tensor":
            return values.sequence([self.next_tensor(), self.next_tensor()], kind)
        for key in (f":{kind}", f":[{element}]"):
            if key in recipe:
                return self._spell(recipe[key], kind, name)
        raise NoValue(f"no value for {kind} {name}")

    def _spell(self, value, kind, name):
        if isinstance(value, str):
            return value
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return values.sequence(value, kind)
        return values.literal(value, kind, self._rank if name in self._recipe.get("per_dimension", ()) else None)


def _filled(code, member, recipe):
    subject = subject_of(member)
    outer = member.owner.removesuffix(f".{subject}").rpartition(".")[2]
    rank = rank_of(recipe.get("stands_for", subject))
    arity = len(member.type_parameters) - 1
    return Template(code).substitute(rank=rank, subject=subject, outer=outer, arity=arity)


def _number(named, parameter, kind, is_varied):
    default = parameter.default
    if named is None or isinstance(named, str):
        if isinstance(default, float) and default:
            return default * 0.75
        return 2 if "Int" in kind else 0.75
    first = named[0] if isinstance(named, list) else named
    return (0 if first == 1 else first + 1) if is_varied and first == default else named


def _underlying(csharp):
    return csharp.removeprefix("System.Nullable<").removesuffix(">")


def _type_arguments(member, recipe):
    return [recipe.get("generic", "Tensor")] * len(member.type_parameters)


def _callee(member, recipe):
    generic = f"<{', '.join(_type_arguments(member, recipe))}>" if member.type_parameters else ""
    if member.name == ".ctor":
        return f"new {member.type}{generic}"
    if member.is_static:
        return f"{member.type}.@{member.name}{generic}"
    return f"x.@{member.name}{generic if member.owner == 'torch.Tensor' else ''}"


def _expression(member, given, recipe):
    names = [f"a_{each.name}" for each in given]
    verb, _, rest = member.name.partition("_")
    if verb == "op" and rest in _OPERATORS:
        return f" {_OPERATORS[rest]} ".join(["", *names] if len(names) == 1 else names)
    if verb == "op":
        return f"({member.returns}){names[0]}"
    if verb in ("get", "set") and member.is_accessor:
        keys, owner = names[: -1 if verb == "set" else None], member.type if member.is_static else "x"
        place = f"x[{', '.join(keys)}]" if rest in _INDEXERS else f"{owner}.@{rest}"
        return place if verb == "get" else f"{place} = {names[-1]}"
    by_ref = f"{recipe.get('by_ref', 'out')} "
    # An override may have renamed its parameters, so names are used only past an omitted one.
    arguments = [
        f"{'' if member.parameters[at] is each else f'@{each.name}: '}{by_ref if each.by_ref else ''}a_{each.name}"
        for at, each in enumerate(given)
    ]
    return f"{_callee(member, recipe)}({', '.join(arguments)})"
