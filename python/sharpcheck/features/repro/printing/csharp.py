"""Prints a script as C#."""

import json
import re
from collections import Counter
from dataclasses import dataclass

from sharpcheck.features.repro.printing import literals
from sharpcheck.features.repro.printing.layout import Block, Line, Node, Printer, indented, outline
from sharpcheck.features.repro.script import (
    BINARY_OPERATORS,
    CSHARP_KEYWORDS,
    UNARY_OPERATORS,
    Argument,
    Closure,
    Definition,
    Script,
    Step,
    StepKind,
    Value,
    Variable,
    all_steps,
)

USINGS = ["using TorchSharp;", "using TorchSharp.Modules;", "using static TorchSharp.torch;"]

_INDEXERS = ("Item", "TensorItems", "SequentialItems")
# IL does not tell these methods from properties.
_NOT_PROPERTIES = ("get_last_lr", "get_state", "set_state", "set_", "get_saved_variables", "get_submodule")
_WITH_FORWARD = "Module<Tensor,Tensor>"
_NAME = "«name»"


@dataclass(frozen=True)
class CSharpText:
    statements: list[str]
    classes: list[str]

    def program(self) -> str:
        return "\n".join([*USINGS, "", *self.statements, *self.classes, ""])


def code(script: Script) -> CSharpText:
    """Of a script whose classes have been gathered."""
    printer = _Printer(script)
    statements = printer.lines(script)
    classes = [line for text, name in printer.classes for line in ("", *text.replace(_NAME, name).split("\n"))]
    return CSharpText(statements, classes)


class _Printer(Printer):
    def __init__(self, script: Script) -> None:
        super().__init__(script)
        self._own = {step.owner for step in all_steps(script) if step.definition}
        self._class_of: dict[Variable, str] = {}

    def lines(self, steps: Script) -> list[str]:
        found = [self._line(step) for step in self._layout.statements(steps)]
        nodes = outline(found, loop="for (var i = 0; i < {}; i++)", block="using (torch.{}())")
        return [part for line in _Declarations(nodes).lines(nodes) for part in line.split("\n")]

    def _line(self, step: Step) -> Line:
        text = self._expression(step)
        targets = tuple(self._layout.names.get(result, "_") for result in step.results)
        if set(targets) <= {"_"}:
            is_call = text.endswith(")") and not step.name.startswith("op_")
            targets = () if is_call or " = " in text.partition("\n")[0] else ("_",)
        return Line(targets, text, step.blocks, tuple(self._type(result) for result in step.results))

    def _type(self, variable: Variable) -> str:
        return self._class_of.get(variable) or self._type_name(variable.type)

    def _type_name(self, short: str) -> str:
        """In a collection, the program's classes give way to their base, since one may have become several."""
        return literals.type_name(
            re.sub(r"\w+", lambda word: _WITH_FORWARD if word[0] in self._own else word[0], short)
        )

    def _expression(self, step: Step) -> str:
        name, arguments = step.name, step.arguments
        if step.csharp is not None:
            return step.csharp.filled(self._operand)
        if step.definition is not None:
            self._class_of[step.results[0]] = self._class(step.owner, step.definition, arguments)
            return f"new {self._class_of[step.results[0]]}({self._arguments(arguments)})"
        if step.kind is StepKind.FIELD:
            return f"{self._operand(step.receiver)}.{name} = {self._value(arguments[0].value, '')}"
        if step.kind is StepKind.NEW:
            return f"new {step.owner.removeprefix('Modules.')}({self._arguments(arguments)})"
        if name.startswith("op_"):
            return self._operator(step)
        if step.owner.endswith("ExtensionMethods"):
            return f"{self._operand(arguments[0].value, arguments[0].type)}.{name}({self._arguments(arguments[1:])})"
        if step.kind is StepKind.STATIC:
            owner = step.owner.removeprefix("torch.") if step.owner.startswith("torch.nn") else step.owner
            is_property = name.startswith("get_") and (name[4:5].isupper() or step.owner.endswith("constraints"))
            return f"{owner}.{name[4:]}" if is_property else f"{owner}.{name}({self._arguments(arguments)})"
        return self._member(step)

    def _member(self, step: Step) -> str:
        receiver, name, arguments = self._operand(step.receiver), step.name, step.arguments
        if step.owner.endswith((".IMomentum", ".IBetas")):
            receiver = f"(({step.owner}){receiver})"
        verb, _, rest = name.partition("_")
        if name == "collate":
            return f"{receiver}.First()"
        if name == "item" and step.results:
            return f"{receiver}.item<{self._type(step.results[0])}>()"
        assigned = ""
        if verb == "set" and (rest in _INDEXERS or (len(arguments) == 1 and name not in _NOT_PROPERTIES)):
            assigned, arguments = f" = {self._value(arguments[-1].value, arguments[-1].type)}", arguments[:-1]
        if verb in ("get", "set") and rest in _INDEXERS:
            return f"{receiver}[{self._arguments(arguments, spread=True)}]{assigned}"
        if assigned or (verb == "get" and not arguments and name not in _NOT_PROPERTIES):
            return f"{receiver}.{rest}{assigned}"
        return f"{receiver}.{name}({self._arguments(arguments)})"

    def _operator(self, step: Step) -> str:
        operands = [self._operand(argument.value, argument.type) for argument in step.arguments]
        if step.name in BINARY_OPERATORS:
            return f" {BINARY_OPERATORS[step.name]} ".join(operands)
        if step.name in UNARY_OPERATORS:
            return UNARY_OPERATORS[step.name] + operands[0]
        kind = self._type(step.results[0]) if step.results else "Tensor"
        return f"({kind})({operands[0]})" if operands[0].startswith("-") else f"({kind}){operands[0]}"

    def _arguments(self, arguments: tuple[Argument, ...], spread: bool = False) -> str:
        if spread and len(arguments) == 1 and isinstance(arguments[0].value, list):
            return ", ".join(self._value(item, literals.element_of(arguments[0].type)) for item in arguments[0].value)
        # A required argument can follow optional ones only as `params`, and then none can go by name.
        by_name = max((at for at, each in enumerate(arguments) if not each.optional), default=-1) + 1
        names = [
            f"{'@' * (each.name in CSHARP_KEYWORDS)}{each.name}: " * (at >= by_name)
            for at, each in enumerate(arguments)
        ]
        return ", ".join(name + self._value(each.value, each.type) for name, each in zip(names, arguments, strict=True))

    def _operand(self, value: Value, kind: str = "") -> str:
        source = self._layout.inlined.get(value) if isinstance(value, Variable) else None
        text = self._value(value, kind)
        return f"({text})" if source and source.name.startswith("op_") else text

    def _value(self, value: Value, kind: str) -> str:
        match value:
            case Variable() if value is self._this:
                return "this"
            case Variable():
                source = self._layout.inlined.get(value)
                text = self._expression(source) if source else self._layout.names[value]
                return f"TensorIndex.Tensor({text})" if kind == "TensorIndex" else text
            case tuple():
                return f"({', '.join(map(self._value, value, literals.parts_of(kind, len(value))))})"
            case list():
                element = literals.element_of(kind)
                items = ", ".join(self._value(item, element) for item in value)
                # A site does not say which optimizer's ParamGroup it takes.
                are_alike = all(isinstance(each, Variable) and each.type == element for each in value)
                is_plain = value and (element == "ParamGroup" or are_alike) and element not in self._own
                return f"new{'' if is_plain else ' ' + self._type_name(element)}[] {{ {items} }}"
            case dict():
                entries = ", ".join(f"[{json.dumps(key)}] = {self._value(item, '')}" for key, item in value.items())
                return f"new Dictionary<string, Tensor> {{ {entries} }}"
            case Closure():
                counting = [f"{self._value(value.counter, '')}++;"] if value.counter else []
                body = [*counting, *self.lines(value.body), f"return {self._value(value.result, '')};"]
                return "\n".join(["() =>", "{", *indented(body), "}"])
        return literals.index(value) if kind == "TensorIndex" else literals.literal(value, kind)

    def _class(self, name: str, definition: Definition, arguments: tuple[Argument, ...]) -> str:
        outer, self._this = self._this, definition.this
        given = zip(arguments, definition.parameters, strict=True)
        parameters = ", ".join(f"{self._type(each.value)} {self._layout.names[own]}" for each, own in given)
        body = self.lines(definition.body)
        self._this = outer
        lines = []
        for field, values in definition.fields.items():
            types = {self._type(value) for value in values}
            common = self._type_name(_WITH_FORWARD) if values[0].is_module else "Tensor"
            is_set = any(step.kind is StepKind.FIELD and step.name == field for step in definition.body)
            lines.append(f"public {types.pop() if len(types) == 1 else common} {field}{'' if is_set else ' = null!'};")
        head = f"public {_NAME}({parameters}) : base(nameof({_NAME}))"
        lines += [*[""] * bool(lines), *([head, "{", *indented(body), "}"] if body else [f"{head} {{ }}"])]
        if definition.has_forward:
            lines += ["", "public override Tensor forward(Tensor x) => x;"]
        base = self._type_name(_WITH_FORWARD if definition.has_forward else "Module")
        return self._class_name(name, "\n".join([f"class {_NAME} : {base}", "{", *indented(lines), "}"]))


class _Declarations:
    """A variable is declared where it is first assigned, or ahead of the block if it is also used beyond that."""

    def __init__(self, nodes: list[Node]) -> None:
        self._mentions = _mentions(nodes)
        self._declared = {"_"}

    def lines(self, nodes: list[Node]) -> list[str]:
        lines = []
        for node in nodes:
            if isinstance(node, Line):
                lines.append(f"{self._assignment(node.targets)}{node.text};")
                continue
            inside = _mentions(node.body)
            for line in _lines_in(node.body):
                for name, kind in zip(line.targets, line.types, strict=False):
                    if name not in self._declared and inside[name] < self._mentions[name]:
                        self._declared.add(name)
                        lines.append(f"{kind} {name} = null!;")
            body = indented(self.lines(node.body))
            is_simple = len(body) == 1 and not body[0].lstrip().startswith(("var ", "("))
            lines += [node.head, *(body if is_simple else ["{", *body, "}"])]
        return lines

    def _assignment(self, targets: tuple[str, ...]) -> str:
        new = [name for name in targets if name not in self._declared]
        self._declared.update(new)
        if len(targets) < 2:
            return "".join(f"{'var ' * bool(new)}{name} = " for name in targets)
        if set(targets) <= {*new, "_"}:
            return f"var ({', '.join(targets)}) = "
        return f"({', '.join('var ' * (name in new) + name for name in targets)}) = "


def _lines_in(nodes: list[Node]) -> list[Line]:
    return [line for node in nodes for line in (_lines_in(node.body) if isinstance(node, Block) else [node])]


def _mentions(nodes: list[Node]) -> Counter[str]:
    return Counter(
        name for line in _lines_in(nodes) for name in (*line.targets, *re.findall(r"(?<![\w.])\w+\b(?!:)", line.text))
    )
