"""Prints a script as a PyTorch program."""

import ast
import re

from sharpcheck.features.repro.errors import ReproductionError
from sharpcheck.features.repro.printing.layout import Block, Line, Node, Printer, indented, outline, python_name
from sharpcheck.features.repro.script import (
    DISPOSE_SCOPE,
    Closure,
    Definition,
    File,
    LookupTable,
    Phrase,
    Script,
    Step,
    Value,
    Variable,
)

_IMPORTS = {
    "OrderedDict": "from collections import OrderedDict\n",
    "partial": "from functools import partial\n",
    "torch": "import torch",
    "torchvision": "import torchvision",
    "F": "import torch.nn.functional as F",
    "nn": "from torch import nn",
}
_GENERATORS = re.compile("(named_)?(parameters|buffers|children|modules)")


def program(script: Script, remark: str) -> str:
    """Of a script whose classes have been gathered."""
    printer = _Printer(script)
    body = "\n".join(printer.lines(script))
    code = "".join(f"\nclass {name}(nn.Module):\n{text}\n\n" for text, name in printer.classes)
    code += "\n" * bool(code) + body
    imports = [line for name, line in _IMPORTS.items() if re.search(rf"(?<![\w.]){name}[.(]", code)]
    return "\n".join([*([f"# {remark}"] if remark else []), *imports, "", code, ""])


class _Printer(Printer):
    def lines(self, steps: Script) -> list[str]:
        found = [line for step in self._layout.statements(steps) if (line := self._line(step)).text]
        return _flattened(outline(found, loop="for _ in range({}):", block="with torch.{}():"))

    def _line(self, step: Step) -> Line:
        text = self._expression(step)
        names = [python_name(self._layout.names.get(result, "_")) for result in step.results]
        if set(names) - {"_"}:
            # A C# sequence can be read twice.
            text = f"list({text})" if _GENERATORS.fullmatch(step.name) else text
            text = f"{Phrase(step.unpacking or '«0»', tuple(names)).filled(str)} = {text}"
        # The holes were filled with parentheses to spare. A new generator's first seed is of no use.
        text = _tidied(text).replace(".manual_seed(0).manual_seed(", ".manual_seed(")
        text = "".join(map(self._closure, step.closures)) + text
        return Line((), text, tuple(block for block in step.blocks if not block.startswith(DISPOSE_SCOPE)))

    def _expression(self, step: Step) -> str:
        if step.definition is not None:
            given = ", ".join(self._value(argument.value) for argument in step.arguments)
            return f"{self._class(step.owner, step.definition)}({given})"
        if step.python is None:
            raise ReproductionError(f"{step.name}() cannot be written in Python: {step.obstacle}.")
        return step.python.filled(self._value)

    def _value(self, value: Value) -> str:
        match value:
            case Variable() if value is self._this:
                return "self"
            case Variable() if value in self._layout.inlined:
                return f"({self._expression(self._layout.inlined[value])})"
            case Variable():
                return python_name(self._layout.names[value])
            case File():
                return repr(f"{value.stem}.pt")
            case LookupTable():
                return f"(lambda epoch: {_looked_up(value)})"
            case dict():
                return "{" + ", ".join(f"{key!r}: {self._value(item)}" for key, item in value.items()) + "}"
        assert isinstance(value, Closure)
        return "closure"

    def _closure(self, closure: Closure) -> str:
        counter = closure.counter and self._value(closure.counter)
        counting = [f"global {counter}", f"{counter} += 1"] if counter else []
        body = [*counting, *self.lines(closure.body), f"return {self._value(closure.result)}"]
        return "\n".join(["def closure():", *indented(body), ""])

    def _class(self, name: str, definition: Definition) -> str:
        outer, self._this = self._this, definition.this
        parameters = ", ".join(map(self._value, (definition.this, *definition.parameters)))
        lines = [f"def __init__({parameters}):", *indented(["super().__init__()", *self.lines(definition.body)])]
        if definition.has_forward:
            lines += ["", "def forward(self, x):", "    return x"]
        self._this = outer
        return self._class_name(name, "\n".join(indented(lines)))


def _flattened(nodes: list[Node]) -> list[str]:
    lines = []
    for node in nodes:
        lines += [node.head, *indented(_flattened(node.body))] if isinstance(node, Block) else [node.text]
    return lines


def _tidied(statement: str) -> str:
    try:
        return ast.unparse(ast.parse(statement))
    except SyntaxError:
        raise ReproductionError(f"one of its calls cannot be written in Python: {statement}") from None


def _looked_up(table: LookupTable) -> str:
    results = list(table.results.values())
    if len(set(results)) <= 1:
        return repr(results[0] if results else 1.0)
    return f"{results if list(table.results) == list(range(len(results))) else table.results}[epoch]"
