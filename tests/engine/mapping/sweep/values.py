"""Writes a value of a recipe as C# of a parameter's type."""

import math
import re

_REALS = {"Single": "float", "Double": "double", "Half": "Half", "BFloat16": "BFloat16"}
_WHOLES = {"Byte": "byte", "SByte": "sbyte", "Int16": "short", "Int32": "int", "Int64": "long", "UInt64": "ulong"}
_SEQUENCE = re.compile(r"(?:IList|List|IEnumerable|ReadOnlySpan|Span|Memory)<(.+)>|(.+)\[\]")


class NoValue(Exception):
    """The recipes have nothing of this type for a parameter."""


def bare(csharp):
    """A type without its namespaces, and without Nullable."""
    name = re.sub(r"(\w+\.)+", "", csharp)
    return name.removeprefix("Nullable<")[:-1] if name.startswith("Nullable<") else name


def element_of(kind):
    found = _SEQUENCE.fullmatch(kind)
    return found and (found[1] or found[2])


def is_numeric(kind):
    return bool(
        re.fullmatch(
            r"(\W|Int\d+|UInt64|S?Byte|Single|Double|Half|BFloat16|Scalar|Size|Complex|ValueTuple"
            r"|IList|List|IEnumerable|(ReadOnly)?Span|Memory)+",
            kind,
        )
    )


def literal(value, kind, length=None):
    """A list gives a number its first item, and a tuple or an array of `length` as many as it takes."""
    items = value if isinstance(value, list) else [value]
    if kind == "Boolean":
        return str(bool(items[0])).lower()
    if kind in _WHOLES:
        return f"({_WHOLES[kind]})({math.ceil(items[0])})"
    if kind in _REALS:
        return f"({_REALS[kind]})({items[0]})"
    if kind == "Scalar":
        return repr(items[0])
    if kind == "Complex":
        return f"new({items[0]}, 0.5)"
    if kind == "Size":
        return f"new Size(new long[] {{ {', '.join(map(str, items))} }})"
    if found := re.fullmatch(r"ValueTuple<([\w,]+)>", kind):
        parts = found[1].split(",")
        return f"({', '.join(literal(items[at % len(items)], part) for at, part in enumerate(parts))})"
    if found := re.fullmatch(r"(.+)\[(,+)\]", kind):
        return _block(items, found[1], len(found[2]) + 1)
    if element := element_of(kind):
        items = [items[at % len(items)] for at in range(length)] if length else items
        return sequence([literal(item, element) for item in items], kind)
    raise NoValue(kind)


def sequence(expressions, kind):
    if kind.startswith("Memory"):
        return f"new([{', '.join(expressions)}])"
    return f"[{', '.join(expressions)}]"


def _block(items, element, rank):
    row = f"{{ {', '.join(literal(item, element) for item in items[:3])} }}"
    block = f"{{ {row}, {{ {', '.join(literal(item, element) for item in items[3:6])} }} }}"
    return f"new {element}[{',' * (rank - 1)}] {'{ ' * (rank - 2)}{block}{' }' * (rank - 2)}"
