"""Decides which results get a statement and a name, and finds the loops and blocks again."""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from sharpcheck.features.repro.script import KEYWORDS, Script, Step, StepKind, Variable, leaves_of

_WIDEST_EXPRESSION = 76
_LONGEST_ROUND = 2000
_BUILT_IN = {"print", "list", "len", "float", "int", "range", "next", "iter", "any"}
_RESERVED = {"torch", "nn", "F", "self", "closure", "state", "_", "i", *_BUILT_IN, *KEYWORDS}


class ScriptLayout:
    def __init__(self, script: Script) -> None:
        self.inlined: dict[Variable, Step] = {}
        self.names: dict[Variable, str] = {}
        self._widths: dict[Variable, int] = {}
        self._arrange(script, (), set())

    def statements(self, steps: Script) -> list[Step]:
        return [step for step in steps if not (step.results and step.results[0] in self.inlined)]

    def _arrange(self, steps: Script, kept: Sequence[Variable | None], taken: set[str]) -> None:
        self._inline(steps, kept)
        taken = taken | self._name(self.statements(steps), kept, taken)
        for step in steps:
            for closure in step.closures:
                self._arrange(closure.body, [closure.result], taken)
            if definition := step.definition:
                for parameter in definition.parameters:
                    own = {self.names.get(each) for each in definition.parameters}
                    self.names[parameter] = next(name for name in _names_for(parameter) if name not in own)
                self._arrange(definition.body, (), {self.names[each] for each in definition.parameters})

    def _inline(self, steps: Script, kept: Sequence[Variable | None]) -> None:
        """A result that the user did not name goes into the one step that uses it, unless an effect lies between."""
        uses = Counter(operand for step in steps for operand in step.operands)
        uses.update(each for each in (*kept, *_captured(steps)) if each is not None for _ in range(2))
        field_values = {step.arguments[0].value for step in steps if step.kind is StepKind.FIELD}
        self._read_again(steps)
        waiting: dict[Variable, Step] = {}
        for step in steps:
            width = len(step.owner if step.kind in (StepKind.STATIC, StepKind.NEW) else "")
            width += 3 if step.name.startswith("op_") else len(step.name)
            width += sum(
                len(each.name) * each.optional + 4 * len(list(leaves_of(each.value))) for each in step.arguments
            )
            is_repeated = any(result in self.inlined and uses[result] > 1 for result in step.results)
            for operand in step.operands:
                source = waiting.pop(operand, None)
                if source is None or (is_repeated and not source.only_reads):
                    continue
                room = _WIDEST_EXPRESSION * (1.5 if step.has_effect else 1) - width
                if _may_inline(source, step) and (source.only_reads or self._widths[operand] <= room):
                    self.inlined[operand] = source
                    width += self._widths[operand]
            if step.has_effect and step.kind is not StepKind.FIELD:
                waiting.clear()
            elif len(step.results) == 1 and uses[result := step.results[0]] == 1:
                self._widths[result] = width
                if result.name is None or result in field_values:
                    waiting[result] = step

    def _read_again(self, steps: Script) -> None:
        """`layer.weight` is said each time, as long as nothing can have given the layer another."""
        last_use = {operand: at for at, step in enumerate(steps) for operand in step.operands}
        changes = [at for at, step in enumerate(steps) if step.has_effect and not _keeps_parameters(step)]
        for at, step in enumerate(steps):
            if step.name in ("get_weight", "get_bias") and step.results and step.results[0].name is None:
                end = last_use.get(step.results[0], at)
                if end > at and bisect.bisect(changes, at) == bisect.bisect_left(changes, end):
                    self.inlined[step.results[0]] = step

    def _name(self, statements: list[Step], kept: Sequence[Variable | None], taken: set[str]) -> set[str]:
        """A name is used again once its last holder is dead, so that the rounds of a loop read alike."""
        last_use = {each: at for at, step in enumerate(statements) for each in self._mentions(step)}
        last_use |= {each: len(statements) for each in (*kept, *_captured(statements)) if each is not None}
        holders: dict[str, Variable] = {}

        def is_free(name: str, variable: Variable, at: int) -> bool:
            holder = holders.get(python_name(name))
            if holder is None:
                return python_name(name) not in taken
            is_alike = (holder.type, self.names[holder]) == (variable.type, name) and not variable.is_module
            return is_alike and holder not in statements[at].results and last_use.get(holder, 0) <= at

        for at, step in enumerate(statements):
            for result in step.results:
                if result in last_use or (result.name and len(step.results) == 1):
                    name = self.names[result] = next(name for name in _names_for(result) if is_free(name, result, at))
                    holders[python_name(name)] = result
        return set(holders)

    def _mentions(self, step: Step) -> Iterator[Variable]:
        for operand in step.operands:
            yield from self._mentions(self.inlined[operand]) if operand in self.inlined else [operand]


def _keeps_parameters(step: Step) -> bool:
    return step.name in ("backward", "step", "zero_grad", "print", "call") or step.name.endswith("_")


def _may_inline(source: Step, user: Step) -> bool:
    if source.only_reads or user.kind is StepKind.FIELD:
        return True
    # What is printed, or changed in place, is easier to follow by a name.
    is_changed = user.has_effect and user.name.endswith("_") and user.operands[0] in source.results
    return source.blocks == user.blocks and user.name != "print" and not (is_changed and source.results[0].facts)


def _captured(steps: Sequence[Step]) -> list[Variable]:
    return [each for step in steps if step.closures for each in step.operands if each is not step.receiver]


def _names_for(variable: Variable) -> Iterator[str]:
    base = (variable.name or variable.hint).strip("_")
    base = base if base.isidentifier() else "result"
    return (name for name in _numbered(base) if name not in _RESERVED and python_name(name) not in _RESERVED)


def _numbered(base: str) -> Iterator[str]:
    return itertools.chain([base], (f"{base}{number}" for number in itertools.count(2)))


def python_name(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])[A-Z]", lambda capital: "_" + capital[0].lower(), name)


@dataclass(frozen=True)
class Line:
    """A statement in one language. It may hold line breaks."""

    targets: tuple[str, ...]
    text: str
    blocks: tuple[str, ...]
    types: tuple[str, ...] = ()


@dataclass(frozen=True)
class Block:
    head: str
    body: list["Node"]


Node: TypeAlias = Line | Block


def outline(lines: list[Line], *, loop: str, block: str) -> list[Node]:
    """`loop` and `block` are the language's heads, with a place for the count and for the kind of scope."""
    numbers: dict[Line, int] = {}
    keys = [numbers.setdefault(line, len(numbers)) for line in lines]
    nodes: list[Node] = []
    plain: list[Line] = []
    at = 0
    while at < len(lines):
        length, count = _repetition(keys, at)
        # A loop takes three lines of its own.
        if length * (count - 1) > 2:
            nodes += [*_blocks(plain, block), Block(loop.format(count), _blocks(lines[at : at + length], block))]
            plain, at = [], at + length * count
        else:
            plain.append(lines[at])
            at += 1
    return nodes + _blocks(plain, block)


def _repetition(keys: list[int], start: int) -> tuple[int, int]:
    """The length and the count of the rounds that cover the most from here."""
    best = (1, 1)
    for length in range(1, min(_LONGEST_ROUND, (len(keys) - start) // 2) + 1):
        if keys[start + length] == keys[start] and (best[1] == 1 or length % best[0] or length > best[0] * best[1]):
            first, count = keys[start : start + length], 1
            while keys[start + count * length : start + (count + 1) * length] == first:
                count += 1
            if count > 1 and length * count > best[0] * best[1]:
                best = (length, count)
    return best


def _blocks(lines: list[Line], head: str) -> list[Node]:
    nodes: list[Node] = []
    for outermost, group in itertools.groupby(lines, lambda line: line.blocks[:1]):
        if outermost:
            inner = [replace(line, blocks=line.blocks[1:]) for line in group]
            nodes.append(Block(head.format(outermost[0].split()[0]), _blocks(inner, head)))
        else:
            nodes += group
    return nodes


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {part}" if part else "" for line in lines for part in line.split("\n")]


class Printer:
    """What the two languages share."""

    def __init__(self, script: Script) -> None:
        self._layout = ScriptLayout(script)
        self._this: Variable | None = None
        self._names: dict[tuple[str, str], str] = {}
        self.classes: list[tuple[str, str]] = []
        """The text and the name of each."""

    def _class_name(self, wanted: str, text: str) -> str:
        """Objects of one class may have been made differently, and then each way has a class."""
        if (wanted, text) not in self._names:
            self._names[wanted, text] = next(each for each in _numbered(wanted) if each not in self._names.values())
            self.classes.append((text, self._names[wanted, text]))
        return self._names[wanted, text]
