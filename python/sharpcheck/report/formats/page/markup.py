"""Builds markup in which every plain string is escaped."""

import html
from collections.abc import Iterable
from typing import TypeAlias

from sharpcheck.report.escaping import without_controls

_VOID = frozenset(("meta", "br"))


class Html(str):
    """Markup. Any other string is text."""

    __slots__ = ()


Content: TypeAlias = "str | Iterable[Content] | None"


def tag(name: str, /, *content: Content, **attributes: str | float | None) -> Html:
    """`name` may end in classes, as in "td.stray". An attribute's underscores become hyphens."""
    element, *classes = name.split(".")
    given = {"class": " ".join(filter(None, classes)) or None} | attributes
    written = "".join(
        f" {key.replace('_', '-')}" if value is True else f' {key.replace("_", "-")}="{_attribute(value)}"'
        for key, value in given.items()
        if value is not None and value is not False
    )
    return Html(f"<{element}{written}>" + ("" if element in _VOID else f"{joined(content)}</{element}>"))


def joined(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return Html("\n".join(html.escape(without_controls(line), quote=False) for line in content.split("\n")))
    return Html("".join(map(joined, content or ())))


def separated(parts: Iterable[Content], separator: str) -> Content:
    return [each for part in parts if part for each in (separator, part)][1:]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _attribute(value: str | float) -> str:
    if isinstance(value, float):
        return f"{value:.1f}".removesuffix(".0")
    return html.escape(without_controls(str(value)))
