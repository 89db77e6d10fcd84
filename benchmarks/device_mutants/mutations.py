"""Makes one mistake in how a program shares its work. `d` is the index of a device or a rank, and `N` their count."""

import re
from collections.abc import Iterator

from port_mutants import mutations as general
from port_mutants.mutations import Mutation

COMMON = "// as on one device"
"""Ends a line that one device would have too. To change it alike on all devices would only train something else."""
DROPPED = "dropped line"

_OF_SHARING = {
    r"(?<=\[)d(?=\])": ("0", "(d + 1) % N", "d / 2"),
    r"(?<=, )d \* (\d+)": ("0", "d", r"d * (\1 - 1)"),
    r"(?<=- )d \* (\d+)": ("0", "d"),
    r"(?<=arange\()d": ("0", "d / 2"),
    r"(?<=chunk\()N(?=\)[^.])": ("N + 1",),
    r"(?<=var d = )0": ("1",),
    r"(?<=d < )N": ("N - 1",),
    r"(?<= in )(replicas|optimizers|shards|grads)(?=\))": (r"\1.Skip(1)", r"\1.SkipLast(1)"),
    r"\b(replicas|grads)(?=\.Select\((replica|grad) => \2\.[gt])": (r"\1.Skip(1)", r"\1.SkipLast(1)"),
    r"wrapper(?=\.call)": ("model",),
}
_OF_EACH_DEVICE = {r"(?<=[ (])0\.\d+(?=[,)])": (r"\g<0> * (d + 1)", r"(d == 1 ? \g<0> / 2 : \g<0>)")}
_OF_REDUCING = {
    r"(?<= in )(parameters|model\.named_parameters\(\))(?=\))": (r"\1.Skip(1)", r"\1.SkipLast(1)"),
    r" / N\b": ("", " * N", " / (N + 1)", " / N / N"),
    r"(?<=div_\()N": ("N + 1", "N * N", "N - 1"),
    r"\b(div|add|mul)_\(": (r"\1(",),
    r"\bcopy_\(": ("add_(",),
    r"\w+(\[d\])?\.shape\[0\] / 11\.0": ("1.0 / N", "1.0"),
    r"(?<=AllReduce\()([\w.!]+)\)": (r"\1.clone())", r"\1, ReduceOp.Max)", r"\1, ReduceOp.Average)"),
    r"AllReduce": ("Broadcast",),
    r" \* isOwn\.unsqueeze\(1\)": ("",),
}
_MEETS = re.compile(r"Distributed|^(?!.*no_sync).*wrapper")
_GUARDS_OF_DEVICE = ("d == 0", "d != 0")
_GUARDS_OF_STEP = ("step == 1", "step != 2")


def mutations_of(source: str) -> Iterator[Mutation]:
    lines = source.splitlines()
    # In a block that one rank runs alone, a condition on the rank would drop the line everywhere, or nowhere.
    alone = [_block_after(at, lines) for at, each in enumerate(lines, 1) if each.strip().startswith("if (d == 0)")]
    with_device, with_step = _scope_of("d", lines).difference(*alone), _scope_of("step", lines)
    for each in general.mutations_of(source):
        if not all(line.endswith(COMMON) for line in each.old) and not any("Expect." in line for line in each.old):
            yield each
    for number, line in enumerate(lines, 1):
        is_common, has_device = line.endswith(COMMON), number in with_device or bool(re.search(r"\bd\b", line))
        edits = _OF_SHARING | ({} if is_common else _OF_REDUCING)
        edits |= _OF_EACH_DEVICE if has_device and "Expect." not in line else {}
        for pattern, others in edits.items() if not re.match(r"Show|var gpu ", line) else ():
            for found in re.finditer(pattern, line):
                changed = (line[: found.start()] + found.expand(each) + line[found.end() :] for each in others)
                yield from (Mutation("sharing", number, (line,), (each,)) for each in changed)
        statement = line.removesuffix(COMMON).strip()
        if statement.endswith(";") and not re.match(
            r"var |const |using [\w .]+[;=]|Show|Expect|manual_seed|}", statement
        ):
            # A collective that one rank leaves out only stalls the job.
            guards = [*_GUARDS_OF_DEVICE * (number in with_device and not _MEETS.search(line))]
            guards += _GUARDS_OF_STEP * (number in with_step and not is_common)
            yield from (Mutation("guard", number, (line,), (f"if ({each}) {statement}",)) for each in guards)


def lines_of(mutation: Mutation, source: str) -> set[int]:
    """Where it can be found. A loop's heading calls nothing, so its body stands for it."""
    lines = source.splitlines()
    own = set(range(mutation.line, mutation.line + len(mutation.old)))
    return own | _block_after(mutation.line, lines)


def _scope_of(variable: str, lines: list[str]) -> set[int]:
    if variable == "d" and lines and any(each.startswith("var (d, N)") for each in lines):
        return set(range(1, len(lines) + 1))
    headings = (at for at, each in enumerate(lines, 1) if re.search(rf"for \(var {variable} |, {variable} =>", each))
    return set().union(*(_block_after(at, lines) for at in headings))


def _block_after(number: int, lines: list[str]) -> set[int]:
    opening = lines[number] if number < len(lines) else ""
    if opening.strip() != "{":
        return set()
    end = next(at for at in range(number, len(lines)) if lines[at].startswith(opening.replace("{", "}")))
    return set(range(number + 2, end + 1))
