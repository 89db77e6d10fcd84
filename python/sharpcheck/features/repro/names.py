"""What the user's source says that its calls do not: the names of their results, and its dispose scopes."""

from collections.abc import Mapping

from sharpcheck.capture.program import compiler
from sharpcheck.features.repro.script import BINARY_OPERATORS, Place

_NOT_CSHARP = (".fs", ".fsx", ".vb")


class SourceNames:
    def __init__(self, sources: Mapping[str, str]) -> None:
        self._names: dict[Place, list[str | None]] = {}
        self._scopes: dict[str, list[tuple[int, int]]] = {}
        for file, text in sources.items():
            if not file.endswith(_NOT_CSHARP):
                found = compiler.ask("Shrinking.SourceNames", text)
                self._scopes[file] = [(scope["first"], scope["last"]) for scope in found["scopes"]]
                for each in found["names"]:
                    self._names[file, each["line"], each["column"], each["member"]] = each["names"]

    def of(self, file: str, line: int, column: int, member: str) -> list[str | None]:
        """One name, or one for each part of a tuple."""
        return self._names.get((file, line, column, BINARY_OPERATORS.get(member, member)), [])

    def dispose_scope(self, file: str, line: int) -> int | None:
        """The first line of the innermost one around this line."""
        return max((first for first, last in self._scopes.get(file, ()) if first <= line <= last), default=None)
