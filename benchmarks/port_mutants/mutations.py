"""Makes one small mistake in the source of a C# program that has one statement on each line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

REPORT = "// report"
"""Ends a line that only computes or prints a figure from the model's results."""

# Another seed, or two draws in another order, give other figures from a port that is still right.
_SEEDS = re.compile(r"manual_seed|new Random\(")
_DRAWS = re.compile(r"rand|Gaussian\(|Shuffle|init\.|Linear\(|Conv2d\(|Embedding\(|LSTM\(|GRUCell\(|Build\(|new [A-Z]")
_NUMBER = re.compile(r"(?<![\w.])(?<!\d\.)\d+(\.\d+)?(e-?\d+)?(?=[fL]?\b)")
_TEXT = re.compile(r'"[^"]*"|//.*|, seed: \d+')
_TWO_ARGUMENTS = re.compile(r"(?<=[(\[ ])([\w.-]+), ([\w.-]+)(?=[,)\]])")
_LAST_NAMED = re.compile(r", \w+: [\w.-]+(?=[,)])")
_FLAGS = {"true": "false", "false": "true"}
_OPERATORS = {" + ": " - ", " - ": " + ", " * ": " / ", " / ": " * ", " < ": " <= ", " > ": " < ", " == ": " != "}
_OPERATORS |= {".mean(": ".sum(", ".sum(": ".mean(", ".relu(": ".tanh(", ".tanh(": ".sigmoid(", "ReLU(": "GELU("}
_OPERATORS |= {"Tanh(": "Sigmoid(", ".sin(": ".cos(", ".square(": ".abs(", "mse_loss": "l1_loss", "randn(": "rand("}
_OPERATORS |= {"normal_(": "uniform_(", "zeros_(": "ones_(", ".detach()": "", "sub_(": "add_(", "MaxPool": "AvgPool"}
_OPERATORS |= {".softmax(": ".log_softmax(", ".argmax(": ".argmin(", ".sigmoid(": ".tanh(", "silu(": "relu("}
_OPERATORS |= {
    ".cos(": ".sin(",
    ".rsqrt(": ".sqrt(",
    ".sqrt()": "",
    ".triu(": ".tril(",
    "gelu(": "relu(",
    ".ne(": ".eq(",
}


@dataclass(frozen=True)
class Mutation:
    kind: str
    line: int
    old: tuple[str, ...]
    new: tuple[str, ...]

    @property
    def is_in_report(self) -> bool:
        return all(each.endswith(REPORT) for each in self.old)

    @property
    def only_changes_what_is_shown(self) -> bool:
        """It drops a line that prints, or swaps two."""
        return self.kind in ("dropped line", "order") and all("Console." in each for each in self.old)

    @property
    def lines(self) -> range:
        """Where a finding should point. A line that is gone has only its neighbours."""
        return range(self.line, self.line + len(self.old)) if any(self.new) else range(self.line - 1, self.line + 2)

    def applied(self, source: str) -> str:
        lines = source.splitlines()
        lines[self.line - 1 : self.line - 1 + len(self.old)] = self.new
        return "\n".join(lines) + "\n"

    def __str__(self) -> str:
        old, new = (" ".join(each.strip() for each in lines) for lines in (self.old, self.new))
        return f"line {self.line}, {self.kind}: {old}  =>  {new}"


def mutations_of(source: str) -> Iterator[Mutation]:
    lines = source.splitlines()
    for number, (line, following) in enumerate(zip(lines, [*lines[1:], ""], strict=True), 1):
        if re.match(r"using (static )?[\w.]+;", line) or _SEEDS.search(line):
            continue
        for kind, (start, end), text in _edits(_TEXT.sub(lambda found: "_" * len(found[0]), line)):
            yield Mutation(kind, number, (line,), (line[:start] + text + line[end:],))
        if _is_statement(line) and not re.match(r"\s*(var|const|return|private|public|Tensor) ", line):
            yield Mutation("dropped line", number, (line,), ("",))
        both_draw = _DRAWS.search(line) and _DRAWS.search(following)
        is_mixed = line.endswith(REPORT) != following.endswith(REPORT)
        if _is_statement(line) and _is_statement(following) and not (both_draw or is_mixed or _SEEDS.search(following)):
            yield Mutation("order", number, (line, following), (following, line))


def _edits(code: str) -> Iterator[tuple[str, tuple[int, int], str]]:
    for found in _NUMBER.finditer(code):
        if found[0].isdigit():
            others = [str(int(found[0]) + 1), str(int(found[0]) - 1)]
        else:
            others = [repr(float(f"{float(found[0]) * factor or factor - 1:.6g}")) for factor in (0.5, 1.1)]
        yield from (("constant", found.span(), each) for each in others)
    for found in _TWO_ARGUMENTS.finditer(code):
        if found[1] != found[2]:
            yield "argument", found.span(), f"{found[2]}, {found[1]}"
    yield from (("argument", found.span(), "") for found in _LAST_NAMED.finditer(code))
    for kind, table in (("argument", _FLAGS), ("operator", _OPERATORS)):
        for old, new in table.items():
            yield from ((kind, found.span(), new) for found in re.finditer(re.escape(old), code))


def _is_statement(line: str) -> bool:
    return line.removesuffix(REPORT).rstrip().endswith(";")
