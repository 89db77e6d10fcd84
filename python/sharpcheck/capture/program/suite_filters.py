"""The --filter expressions of `dotnet test`."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from sharpcheck.model.errors import UsageError

Properties: TypeAlias = Mapping[str, Sequence[str]]
"""The values of each property. Names are in lower case."""
Filter: TypeAlias = Callable[[Properties], bool]

_TOKEN = re.compile(r"[()&|]|(?:\\.?|[^()&|\\])+", re.DOTALL)
_PLAIN = r"(?:\\[\\()&|=!~]|[^\\=!~])"
_CONDITION = re.compile(rf"(?:(?P<name>{_PLAIN}+)(?P<negated>!?)(?P<operator>[=~]))?(?P<value>{_PLAIN}+)", re.DOTALL)
_DEEPEST = 100


def parse(expression: str, origin: str = "--filter") -> Filter:
    """`&` binds more tightly than `|`, and case is ignored. A value alone stands for `FullyQualifiedName~value`."""
    tokens = [token.strip() for token in reversed(_TOKEN.findall(expression)) if token.strip()]

    def refusal(problem: str) -> UsageError:
        return UsageError(
            f"{origin} {expression!r}: {problem}. Write it as for `dotnet test`, such as "
            "'FullyQualifiedName~Linear&Category!=Slow', with \\ before any of ()&|=!~\\ in a value."
        )

    def joined(separator: str, operand: Callable[[], Filter]) -> Filter:
        parts = [operand()]
        while tokens[-1:] == [separator]:
            tokens.pop()
            parts.append(operand())
        combine = any if separator == "|" else all
        return lambda properties: combine(part(properties) for part in parts)

    def alternatives(depth: int) -> Filter:
        return joined("|", lambda: joined("&", lambda: single(depth)))

    def single(depth: int) -> Filter:
        if not tokens or (token := tokens.pop()) in ")&|":
            raise refusal("a condition is missing")
        if token != "(":
            if not (condition := _CONDITION.fullmatch(token)):
                raise refusal(f"{token!r} is not a condition")
            return _condition(condition)
        if depth > _DEEPEST:
            raise refusal("it is nested too deeply")
        inner = alternatives(depth + 1)
        if not tokens or tokens.pop() != ")":
            raise refusal("a ')' is missing")
        return inner

    whole = alternatives(0)
    if tokens:
        raise refusal(f"{tokens[-1]!r} is out of place")
    return whole


def _condition(written: re.Match[str]) -> Filter:
    name, value = (
        re.sub(r"\\(.)", r"\1", text.strip()).lower()
        for text in (written["name"] or "FullyQualifiedName", written["value"])
    )

    def holds(properties: Properties) -> bool:
        values = [each.lower() for each in properties.get(name, ())]
        found = value in values if written["operator"] == "=" else any(value in each for each in values)
        return found != bool(written["negated"])

    return holds
