"""What the findings about lifetimes share."""

from collections import Counter
from collections.abc import Sequence

from sharpcheck.model.findings import Code, Finding, Frame, Item
from sharpcheck.model.lifetimes import Act, LineMemory, Shares, Stack

_MOST_LINES = 5


def title(act: Act) -> str:
    """The call as a user would name it."""
    owner = act.owner.rpartition(".")[2]
    if act.name == ".ctor":
        return f"new {owner}()"
    if owner == "DataLoader" and act.name in ("collate", "fetch", "MoveNext"):
        return "the DataLoader"
    if act.name.endswith("TensorItems"):
        return "indexing"
    if act.name.startswith("op_"):
        return "the conversion to a tensor" if act.name == "op_Implicit" else f"operator {act.name[3:]}"
    if act.name in ("", "Handle"):
        return "the call"
    return act.name[4:] if act.name.startswith("get_") else f"{act.name}()"


def finding(
    code: Code, at: Act, message: str, items: Sequence[Item], notes: Sequence[str], stack: Stack = ()
) -> Finding:
    frames = tuple(Frame(*each) for each in stack)
    return Finding(
        code, at.file, at.line, at.column, message, tuple(items), notes=(*notes,), call=at.member, stack=frames
    )


def largest_lines(shares: Shares) -> tuple[LineMemory, ...]:
    by_line: Counter[tuple[str, int]] = Counter()
    for act, size in shares:
        by_line[act.file, act.line] += size
    # Before the program's first call, as when a test's captured tensors are unpacked.
    by_line.pop(("", 1), None)
    return tuple(LineMemory(*place, size) for place, size in by_line.most_common(_MOST_LINES))
